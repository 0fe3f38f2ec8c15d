package container

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"slices"
	"strings"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/pkg/internal/build/download"
)

// RegistryAt returns a cluster's entry for a host, or the zero value.
func RegistryAt(host string, registries []clusterspec.Registry) clusterspec.Registry {
	if i := slices.IndexFunc(registries, func(r clusterspec.Registry) bool { return strings.EqualFold(r.Name, host) }); i >= 0 {
		return registries[i]
	}
	return clusterspec.Registry{}
}

// NewTransport trusts the server's CA beside the system's.
func NewTransport(server clusterspec.Registry) *http.Transport {
	connections := download.NewTransport()
	if roots, err := x509.SystemCertPool(); err == nil && roots.AppendCertsFromPEM([]byte(server.CA)) {
		connections.TLSClientConfig = &tls.Config{RootCAs: roots}
	}
	return connections
}

// HTTPSOnly refuses plain HTTP to other machines.
func HTTPSOnly(next http.RoundTripper) http.RoundTripper { return httpsOnly{next} }

// httpsOnly stops the library from falling back to plain HTTP on private addresses. Like
// Docker, it allows that on this machine.
type httpsOnly struct{ next http.RoundTripper }

func (h httpsOnly) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme != "https" && !IsThisMachine(request.URL.Hostname()) {
		return nil, errors.New("plain HTTP is refused without tls-verify = false")
	}
	return h.next.RoundTrip(request)
}

// IsThisMachine holds for the loopback addresses and their name.
func IsThisMachine(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }
