package release

import (
	"bytes"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"fmt"

	"imgbuild/internal/api/enrol"
	"imgbuild/internal/text/problem"
)

// KeyID names a key for people.
func KeyID(key ed25519.PublicKey) string { return enrol.KeyID(key)[:12] }

// EncodeKeys puts each key's ID above it, where PEM allows any text.
func EncodeKeys(keys ...ed25519.PublicKey) (text []byte) {
	for _, key := range keys {
		der, _ := x509.MarshalPKIXPublicKey(key) // It fails only on a type that it does not know.
		text = fmt.Appendf(text, "Release key %s\n%s", KeyID(key), pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}))
	}
	return text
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
