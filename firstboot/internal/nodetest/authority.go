package nodetest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"testing"
	"time"

	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/testutil/testneed"
)

// Authority is a cluster's CA.
type Authority struct {
	PEM, Pin string
	// Host is the address of its servers.
	Host string

	t    testing.TB
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// NewAuthority makes a CA.
func NewAuthority(t testing.TB) *Authority {
	a := &Authority{t: t, Host: NewHost()}
	a.cert, a.key = a.sign(&x509.Certificate{Subject: pkix.Name{CommonName: "kubernetes"},
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign})
	a.PEM, a.Pin = encode("CERTIFICATE", a.cert.Raw), joinfile.Pin(a.cert)
	return a
}

// Issue returns a certificate and its key, in PEM, good for a client, the cluster's address and loopback.
func (a *Authority) Issue(commonName string, organisations ...string) string {
	cert, key := a.sign(&x509.Certificate{Subject: pkix.Name{CommonName: commonName, Organization: organisations},
		IPAddresses: []net.IP{net.ParseIP(a.Host), {127, 0, 0, 1}}})
	der, err := x509.MarshalECPrivateKey(key)
	testneed.Must(a.t, err)
	return encode("CERTIFICATE", cert.Raw) + encode("EC PRIVATE KEY", der)
}

func (a *Authority) sign(template *x509.Certificate) (*x509.Certificate, *ecdsa.PrivateKey) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testneed.Must(a.t, err)
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	parent, signer := a.cert, a.key
	if parent == nil {
		parent, signer = template, key
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	testneed.Must(a.t, err)
	cert, err := x509.ParseCertificate(der)
	testneed.Must(a.t, err)
	return cert, key
}

func encode(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}
