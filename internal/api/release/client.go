package release

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"os"
	"time"

	"imgbuild/internal/sys/dial"
)

// trustStores are the files in which Debian and the RPM bases gather the CAs that they trust.
var trustStores = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"}

// clientFor trusts what the system does now. Go reads the store only once, and a cluster may add
// the server's CA while the agent runs.
func clientFor(request *http.Request) *http.Client {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.DialContext, transport.DisableKeepAlives = dial.Within(30*time.Second), true
	if request.URL.Scheme == "https" {
		transport.TLSClientConfig = &tls.Config{RootCAs: currentRoots()}
	}
	return &http.Client{Transport: transport}
}

func currentRoots() *x509.CertPool {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	stores := trustStores
	if chosen := os.Getenv("SSL_CERT_FILE"); chosen != "" {
		stores = []string{chosen}
	}
	for _, store := range stores {
		text, _ := os.ReadFile(store) // A system has only one of them.
		roots.AppendCertsFromPEM(text)
	}
	return roots
}
