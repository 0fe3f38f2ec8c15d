package nodetest

import (
	"crypto/tls"
	"crypto/x509"
	"net"

	"imgbuild/internal/api/clusterstate"
)

// NameFoundings gives the API server a certificate that names these. Open connections stay.
func (c *Cluster) NameFoundings(ids ...string) {
	template := &x509.Certificate{IPAddresses: []net.IP{net.ParseIP(c.Host)}}
	for _, id := range ids {
		template.DNSNames = append(template.DNSNames, clusterstate.FoundingHost(id))
	}
	certificate, key := c.sign(template)
	c.With(func(d *Data) { d.Serving = &tls.Certificate{Certificate: [][]byte{certificate.Raw}, PrivateKey: key} })
}
