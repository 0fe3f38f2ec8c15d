package clustertls

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"testing"

	"k8s.io/client-go/util/cert"

	"imgbuild/internal/api/joinfile"
)

func newAuthority(t *testing.T) *Authority {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	ca, err := cert.NewSelfSignedCACert(cert.Config{CommonName: "kubernetes"}, key)
	if err != nil {
		t.Fatal(err)
	}
	return NewAuthority(ca, key)
}

func TestOnlyAControlPlaneOfThePinnedCAPasses(t *testing.T) {
	ours, theirs := newAuthority(t), newAuthority(t)
	leaf := func(authority *Authority, organisation string) *x509.Certificate {
		issued, err := authority.Issue("cp", organisation)
		if err != nil {
			t.Fatal(err)
		}
		return issued.Leaf
	}
	for name, test := range map[string]struct {
		chain []*x509.Certificate
		pass  bool
	}{
		"our control plane":      {[]*x509.Certificate{leaf(ours, ControlPlanes), ours.Certificate()}, true},
		"our kubelet":            {[]*x509.Certificate{leaf(ours, "system:nodes"), ours.Certificate()}, false},
		"another cluster":        {[]*x509.Certificate{leaf(theirs, ControlPlanes), theirs.Certificate()}, false},
		"theirs, showing our CA": {[]*x509.Certificate{leaf(theirs, ControlPlanes), ours.Certificate()}, false},
		"no CA":                  {[]*x509.Certificate{leaf(ours, ControlPlanes)}, false},
	} {
		err := ClientConfig([]string{joinfile.Pin(ours.Certificate())}).VerifyConnection(tls.ConnectionState{PeerCertificates: test.chain})
		if (err == nil) != test.pass {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
