package joinfile

import (
	"cmp"
	"net/netip"
	"net/url"
	"strings"

	"imgbuild/internal/text/problem"
)

// CheckServerIsRemote refuses a server that every machine takes for itself, as the kubeconfigs of kind, k3s and
// SSH tunnels have. It also returns the server's port.
func (c *Credential) CheckServerIsRemote() (port string, err error) {
	server, err := url.Parse(c.Server)
	if err != nil {
		return "", err
	}
	host := strings.ToLower(server.Hostname())
	port = cmp.Or(server.Port(), "443")
	if address, _ := netip.ParseAddr(host); host != "localhost" && !address.IsLoopback() && !address.IsUnspecified() {
		return port, nil
	}
	return port, problem.Problem{Field: "server", Cause: "at " + host + " a node would look for the API server on itself",
		Remedy: "write an address or a name at which other machines reach the API server"}
}
