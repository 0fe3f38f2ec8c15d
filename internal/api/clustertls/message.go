package clustertls

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"slices"
)

// SignMessage signs with the CA key. purpose is text that ends in a zero byte, so no message is also a certificate.
func (a *Authority) SignMessage(purpose string, message []byte) ([]byte, error) {
	signer, ok := a.pair.PrivateKey.(crypto.Signer)
	if !ok {
		return nil, errors.New("the CA key cannot sign")
	}
	return crypto.SignMessage(signer, rand.Reader, slices.Concat([]byte(purpose), message), crypto.SHA256)
}

// VerifyMessage reports whether one of the CAs has made the signature.
func VerifyMessage(cas []*x509.Certificate, purpose string, message, signature []byte) bool {
	return slices.ContainsFunc(cas, func(ca *x509.Certificate) bool {
		algorithm := x509.ECDSAWithSHA256
		if ca.PublicKeyAlgorithm == x509.RSA {
			algorithm = x509.SHA256WithRSA
		}
		return ca.CheckSignature(algorithm, slices.Concat([]byte(purpose), message), signature) == nil
	})
}
