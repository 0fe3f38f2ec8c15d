// Package clustertls lets the programs on a control plane prove that they hold the CA key.
//
// They are told apart by organisation, not by host name. The same CA signs kubelets'
// serving certificates, whose names a node chooses but whose organisation it cannot.
package clustertls

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/text/problem"
)

// The organisations.
const (
	// ControlPlanes serve the join port and the member port, and call each other's.
	ControlPlanes = "imgbuild:control-planes"
	// Masters may do anything in the API, before RBAC has been set up.
	Masters = "system:masters"
	// Admins is the group of a cluster directory's admin kubeconfig.
	Admins = "kubeadm:cluster-admins"
)

// PKIDir holds the CA on a control plane.
const PKIDir = "/etc/kubernetes/pki"

// Authority is a CA with its key.
type Authority struct {
	pair tls.Certificate
	// others are trusted beside it during a rotation.
	others, history []*x509.Certificate
}

// LoadAuthority reads ca.crt, ca.key and the HistoryFile from dir.
func LoadAuthority(dir string) (*Authority, error) {
	pair, err := tls.LoadX509KeyPair(filepath.Join(dir, "ca.crt"), filepath.Join(dir, "ca.key"))
	if err != nil {
		return nil, problem.Errorf("cannot read the CA in %s (%w)", dir, err).WithRemedy("build the control plane's image with --cluster")
	}
	trusted, trustedErr := x509.ParseCertificates(slices.Concat(pair.Certificate...))
	history, historyErr := ReadHistory(dir)
	if err := errors.Join(trustedErr, historyErr); err != nil {
		return nil, err
	}
	return &Authority{pair: pair, others: trusted[1:], history: history}, nil
}

// NewAuthority returns the CA of a certificate and its key.
func NewAuthority(certificate *x509.Certificate, key crypto.Signer, history ...*x509.Certificate) *Authority {
	return &Authority{pair: tls.Certificate{Leaf: certificate, PrivateKey: key}, history: history}
}

// Certificate returns the CA's own.
func (a *Authority) Certificate() *x509.Certificate { return a.pair.Leaf }

// SharedKey returns a key that all holders of the CA key have, for one purpose.
func (a *Authority) SharedKey(purpose string) ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(a.pair.PrivateKey)
	if err != nil {
		return nil, err
	}
	return hkdf.Key(sha256.New, der, nil, purpose, sha256.Size)
}

// Trusted returns the CA's own certificate, and during a rotation that of the other CA.
func (a *Authority) Trusted() []*x509.Certificate {
	return append([]*x509.Certificate{a.pair.Leaf}, a.others...)
}

// Issue makes a certificate for clients and servers, with the CA and its history after it in the chain. Its
// key never leaves memory, where the CA key is too, so it is valid for as long as the CA.
func (a *Authority) Issue(name, organisation string) (tls.Certificate, error) {
	return a.sign(&x509.Certificate{
		Subject:     pkix.Name{CommonName: name, Organization: []string{organisation}},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth},
	})
}

// IssueForHost returns a certificate and its key as PEM. It is good only for a server of that name.
func (a *Authority) IssueForHost(host string) ([]byte, error) {
	pair, err := a.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: host}, DNSNames: []string{host}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	})
	if err != nil {
		return nil, err
	}
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	return append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Leaf.Raw}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), err
}

func (a *Authority) sign(template *x509.Certificate) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	ca := a.pair.Leaf
	template.NotBefore, template.NotAfter, template.KeyUsage = ca.NotBefore, ca.NotAfter, x509.KeyUsageDigitalSignature
	der, err := x509.CreateCertificate(rand.Reader, template, ca, key.Public(), a.pair.PrivateKey)
	if err != nil {
		return tls.Certificate{}, err
	}
	chain := [][]byte{der, ca.Raw}
	for _, link := range a.history {
		chain = append(chain, link.Raw)
	}
	leaf, err := x509.ParseCertificate(der)
	return tls.Certificate{Certificate: chain, PrivateKey: key, Leaf: leaf}, err
}

// ErrStranger means that a server is not a control plane of the pinned cluster.
var ErrStranger = errors.New("it is not a control plane of this cluster")

// ClientConfig accepts only a control plane whose CA has one of the pins, or follows one that has.
func ClientConfig(pins []string) *tls.Config {
	return &tls.Config{
		MinVersion:         tls.VersionTLS13,
		InsecureSkipVerify: true, // VerifyConnection takes the place of the check by host name.
		VerifyConnection: func(state tls.ConnectionState) error {
			_, err := PinnedCA(state, pins)
			return err
		},
	}
}

// PinnedCA returns the CA that has certified the server as a control plane. It is pinned, or follows one that is.
func PinnedCA(state tls.ConnectionState, pins []string) (*x509.Certificate, error) {
	chain := state.PeerCertificates
	if len(chain) < 2 || !slices.Contains(chain[0].Subject.Organization, ControlPlanes) {
		return nil, ErrStranger
	}
	leaf, cas := chain[0], chain[1:]
	i := slices.IndexFunc(cas, func(ca *x509.Certificate) bool {
		return slices.ContainsFunc(pins, func(pin string) bool { return strings.EqualFold(pin, joinfile.Pin(ca)) })
	})
	if i < 0 || leaf.Equal(cas[i]) {
		return nil, ErrStranger
	}
	verified, err := leaf.Verify(x509.VerifyOptions{Roots: Pool(cas[i]), Intermediates: Pool(cas...)})
	if err != nil {
		return nil, err
	}
	return verified[0][1], nil
}
