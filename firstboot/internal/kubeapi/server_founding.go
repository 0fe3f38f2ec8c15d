package kubeapi

import (
	"context"
	"net/http"

	"imgbuild/internal/api/clusterstate"
)

// InFounding returns access to one founding only: TLS fails with an API server of any other.
// An empty ID changes nothing.
func (a Access) InFounding(id string) Access {
	if id != "" {
		a.ServerName = clusterstate.FoundingHost(id)
	}
	return a
}

// Foundings returns those that the certificate of the API server names, its own first. A stock
// cluster names none. No credential is sent.
func Foundings(ctx context.Context, access Access) ([]string, error) {
	client, err := New(Access{Server: access.Server, ServerName: access.ServerName, CA: access.CA})
	if err != nil {
		return nil, err
	}
	defer client.Close()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, client.rest.Get().AbsPath("/version").URL().String(), nil)
	if err != nil {
		return nil, err
	}
	response, err := client.rest.Client.Do(request)
	if err != nil {
		return nil, client.explain(err)
	}
	defer response.Body.Close()
	if response.TLS == nil {
		return nil, client.explain(http.ErrSchemeMismatch)
	}
	return clusterstate.FoundingsOfHosts(response.TLS.PeerCertificates[0].DNSNames), nil
}
