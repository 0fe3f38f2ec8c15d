package enrol

import (
	"bytes"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
)

// EncodeKey returns a device key or a fleet key as it is stored.
func EncodeKey(key ed25519.PrivateKey) []byte {
	der, _ := x509.MarshalPKCS8PrivateKey(key) // It fails only on a type that it does not know.
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})
}

// ParseKey reads what EncodeKey wrote.
func ParseKey(text []byte) (ed25519.PrivateKey, error) {
	if block, _ := pem.Decode(text); block != nil {
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		if key, ok := parsed.(ed25519.PrivateKey); ok {
			return key, nil
		}
	}
	return nil, errors.New("it does not hold an Ed25519 private key in PEM form")
}

// EncodePublicKeys puts each key's title above it, where PEM allows any text.
func EncodePublicKeys(keys []ed25519.PublicKey, title func(ed25519.PublicKey) string) (text []byte) {
	for _, key := range keys {
		der, _ := x509.MarshalPKIXPublicKey(key) // It fails only on a type that it does not know.
		text = fmt.Appendf(text, "%s\n%s", title(key), pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}))
	}
	return text
}

// ParsePublicKeys reads a list of one or more in PEM form.
func ParsePublicKeys(text []byte) (keys []ed25519.PublicKey, ok bool) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		parsed, _ := x509.ParsePKIXPublicKey(block.Bytes)
		if key, ok := parsed.(ed25519.PublicKey); ok {
			keys = append(keys, key)
		}
	}
	// pem.Decode passes over a damaged block, whose key would drop out unnoticed.
	return keys, len(keys) > 0 && len(keys) == bytes.Count(text, []byte("-----BEGIN")) && len(keys) == bytes.Count(text, []byte("-----END"))
}
