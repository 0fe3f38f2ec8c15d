package kubeadm

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"

	"k8s.io/client-go/util/cert"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/sys/atomicfile"
)

// NameFoundings makes the API server's certificate name these foundings and no others, and come with the
// history of its CA. The key and the dates stay, and a running API server takes the new file up by itself.
func (m *Machine) NameFoundings(ids []string) error {
	path := m.path(kubernetesDir, servingFiles[0])
	chain, err := cert.CertsFromFile(path)
	if err != nil {
		return nil //nolint:nilerr // A file that is missing or damaged serves nobody, and is made again.
	}
	history, err := clustertls.ReadHistory(m.path(pkiDir))
	if err != nil {
		return err
	}
	serving := chain[0]
	if slices.Equal(clusterstate.FoundingsOfHosts(serving.DNSNames), ids) && slices.EqualFunc(chain[1:], history, (*x509.Certificate).Equal) {
		return nil
	}
	serving.DNSNames = slices.DeleteFunc(serving.DNSNames, func(host string) bool {
		_, isFounding := clusterstate.FoundingOfHost(host)
		return isFounding
	})
	for _, id := range ids {
		serving.DNSNames = append(serving.DNSNames, clusterstate.FoundingHost(id))
	}
	serving.SerialNumber = nil // A random one takes its place.

	ca, err := tls.LoadX509KeyPair(m.path(pkiDir, "ca.crt"), m.path(pkiDir, "ca.key"))
	if err != nil {
		return err
	}
	der, err := x509.CreateCertificate(rand.Reader, serving, ca.Leaf, serving.PublicKey, ca.PrivateKey)
	if err != nil {
		return fmt.Errorf("cannot sign the API server's certificate: %w", err)
	}
	text, err := cert.EncodeCertificates(append([]*x509.Certificate{{Raw: der}}, history...)...)
	if err != nil {
		return err
	}
	return atomicfile.Write(path, text, 0o644)
}
