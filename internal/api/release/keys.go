package release

import (
	"bytes"
	"crypto/ed25519"

	"imgbuild/internal/api/enrol"
	"imgbuild/internal/text/problem"
)

// KeyID names a key for people.
func KeyID(key ed25519.PublicKey) string { return enrol.KeyID(key)[:12] }

// EncodeKeys returns the keys in PEM form, each under its ID.
func EncodeKeys(keys ...ed25519.PublicKey) []byte {
	return enrol.EncodePublicKeys(keys, func(key ed25519.PublicKey) string { return "Release key " + KeyID(key) })
}

// ParseKeys reads what EncodeKeys wrote.
func ParseKeys(text []byte) ([]ed25519.PublicKey, error) {
	if bytes.Contains(text, []byte("PRIVATE KEY")) {
		return nil, problem.New("it holds a private key, which must reach no node", "name the public half, which 'imgbuild release keygen' writes beside it")
	}
	keys, ok := enrol.ParsePublicKeys(text)
	if !ok {
		return nil, problem.New("it is not a list of Ed25519 public keys in PEM form", "use the file that 'imgbuild release keygen' wrote")
	}
	return keys, nil
}
