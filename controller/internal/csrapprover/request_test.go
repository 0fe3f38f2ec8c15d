package csrapprover

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"strings"
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/client-go/util/cert"
)

func TestOnlyAKubeletsRequestParses(t *testing.T) {
	type draft struct {
		x509.CertificateRequest
		spec  certificatesv1.CertificateSigningRequestSpec
		curve elliptic.Curve
	}
	serving := func(d *draft) {
		d.spec.SignerName, d.spec.Usages[0] = certificatesv1.KubeletServingSignerName, certificatesv1.UsageServerAuth
	}
	for name, test := range map[string]struct {
		change func(*draft)
		want   string
	}{
		"a client's":         {func(*draft) {}, ""},
		"as with RSA":        {func(d *draft) { d.spec.Usages = append(d.spec.Usages, certificatesv1.UsageKeyEncipherment) }, ""},
		"a server's":         {func(d *draft) { serving(d); d.IPAddresses = []net.IP{net.ParseIP("192.0.2.1")} }, ""},
		"a server with none": {serving, "no names"},
		"a server's mail":    {func(d *draft) { serving(d); d.DNSNames, d.EmailAddresses = []string{"box"}, []string{"a@b"} }, "alternative names"},
		"a client's name":    {func(d *draft) { d.DNSNames = []string{"box"} }, "alternative names"},
		"a user":             {func(d *draft) { d.Subject.CommonName = "admin" }, "common name"},
		"a path":             {func(d *draft) { d.Subject.CommonName = nodePrefix + "../x" }, "common name"},
		"a second group":     {func(d *draft) { d.Subject.Organization = []string{nodesGroup, "system:masters"} }, "subject"},
		"a unit":             {func(d *draft) { d.Subject.OrganizationalUnit = []string{"x"} }, "subject"},
		"both usages":        {func(d *draft) { d.spec.Usages = append(d.spec.Usages, certificatesv1.UsageServerAuth) }, "usages"},
		"a weak key":         {func(d *draft) { d.curve = elliptic.P224() }, "weak"},
		"no PEM":             {func(d *draft) { d.spec.Request = []byte("text") }, "PEM"},
	} {
		d := draft{curve: elliptic.P256(), spec: certificatesv1.CertificateSigningRequestSpec{
			SignerName: certificatesv1.KubeAPIServerClientKubeletSignerName,
			Usages:     []certificatesv1.KeyUsage{certificatesv1.UsageClientAuth, certificatesv1.UsageDigitalSignature},
		}}
		d.Subject = pkix.Name{CommonName: nodePrefix + "box", Organization: []string{nodesGroup}}
		test.change(&d)
		key, err := ecdsa.GenerateKey(d.curve, rand.Reader)
		if err == nil && d.spec.Request == nil {
			d.spec.Request, err = cert.MakeCSRFromTemplate(key, &d.CertificateRequest)
		}
		if err != nil {
			t.Fatal(err)
		}
		r, err := parse(&csr{Spec: d.spec})
		if test.want == "" && (err != nil || r.name != "box") || test.want != "" && (err == nil || !strings.Contains(err.Error(), test.want)) {
			t.Errorf("%s: got %q, %v, want %q", name, r.name, err, test.want)
		}
	}
}
