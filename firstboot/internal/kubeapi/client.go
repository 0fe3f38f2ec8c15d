// Package kubeapi makes the few requests that the agent has for an API server. It uses
// client-go's REST client alone: the typed clients register every API group at start,
// which would cost each node many megabytes.
package kubeapi

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"

	"imgbuild/internal/osimage/proxyenv"
	"imgbuild/internal/sys/dial"
	"imgbuild/internal/text/problem"
)

const (
	dialTimeout    = 10 * time.Second
	requestTimeout = time.Minute
	// maxResponse is above the largest object that etcd stores.
	maxResponse = 4 << 20
)

// ErrRejected means that the API server does not know the credential.
var ErrRejected = errors.New("the API server rejects the credential")

// ErrUnreachable means that a request got no answer, which says nothing of its credential.
var ErrUnreachable = errors.New("cannot reach")

// IsServerError reports whether an API server has answered that the fault is its own.
func IsServerError(err error) bool {
	var status apierrors.APIStatus
	return apierrors.IsTooManyRequests(err) || errors.As(err, &status) && status.Status().Code >= http.StatusInternalServerError
}

// Access is an API server and a credential for it. Certificates and keys are PEM.
type Access struct {
	Server, ServerName    string
	CA                    []byte
	Token                 string
	ClientCert, ClientKey []byte
}

// Client talks to one API server as one user.
type Client struct {
	server string
	rest   *rest.RESTClient
}

// New returns a client that trusts the CA of access and no other.
func New(access Access) (*Client, error) {
	if len(access.CA) == 0 {
		return nil, errors.New("there is no CA to verify the API server with")
	}
	return newClient(access.Server, access.Token, rest.TLSClientConfig{
		ServerName: access.ServerName, CAData: access.CA, CertData: access.ClientCert, KeyData: access.ClientKey})
}

// NewUnverified returns an anonymous client for discovery, which checks what it receives
// by other means.
func NewUnverified(server string) (*Client, error) {
	return newClient(server, "", rest.TLSClientConfig{Insecure: true})
}

func newClient(server, token string, trust rest.TLSClientConfig) (*Client, error) {
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"}) // for error replies
	config := &rest.Config{
		Host: server, BearerToken: token, TLSClientConfig: trust,
		UserAgent: "imgbuild-firstboot", Timeout: requestTimeout, QPS: -1,
		Dial: dial.Within(dialTimeout),
		// With a proxy function set, client-go does not keep the transport for ever.
		Proxy:          Proxy,
		WarningHandler: rest.NoWarnings{},
		WrapTransport:  func(next http.RoundTripper) http.RoundTripper { return limited{next} },
		ContentConfig:  rest.ContentConfig{NegotiatedSerializer: serializer.NewCodecFactory(scheme).WithoutConversion()},
	}
	client, err := rest.UnversionedRESTClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("cannot set up a connection to %s: %w", server, err)
	}
	// client-go would send the token along to wherever a redirect leads.
	client.Client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Client{server: server, rest: client}, nil
}

// Proxy chooses the way to an API server. The blueprint's proxy is for all else: the kubelet does not
// get it, and a stick may name a server that its exemptions could not foresee.
func Proxy(request *http.Request) (*url.URL, error) {
	if os.Getenv(proxyenv.Marker) != "" {
		return nil, nil
	}
	return http.ProxyFromEnvironment(request)
}

// Close ends the client's connections.
func (c *Client) Close() { utilnet.CloseIdleConnectionsFor(c.rest.Client.Transport) }

func (c *Client) do(ctx context.Context, request *rest.Request, reply any) error {
	result := request.MaxRetries(0).Do(ctx)
	if err := result.Error(); err != nil {
		return c.explain(err)
	}
	body, _ := result.Raw()
	if err := json.Unmarshal(body, reply); err != nil {
		return problem.Errorf("%s does not answer like an API server", c.server).WithRemedy("check the address and the port")
	}
	return nil
}

// explain words an error alike each time, so that a retry adds no line to the console.
func (c *Client) explain(err error) error {
	var status apierrors.APIStatus
	var stranger *tls.CertificateVerificationError
	var tooLarge *http.MaxBytesError
	switch {
	case errors.As(err, &tooLarge):
		return problem.Errorf("%s answers with more than %d MiB, which is too much for one object", c.server, maxResponse>>20).
			WithRemedy("check the address and the port")
	case apierrors.IsUnauthorized(err):
		return ErrRejected
	case errors.As(err, &status):
		return fmt.Errorf("%s answers: %w", c.server, err)
	case errors.As(err, &stranger):
		return fmt.Errorf("cannot reach %s: %w", c.server, NetworkProblem(err))
	}
	return fmt.Errorf("%w %s: %w", ErrUnreachable, c.server, NetworkProblem(err))
}

// NetworkProblem gives the cause and remedy of a failed request, without its URL or ports.
func NetworkProblem(err error) error {
	var (
		unknownCA x509.UnknownAuthorityError
		wrongName x509.HostnameError
		invalid   x509.CertificateInvalidError
		lookup    *net.DNSError
		network   net.Error
	)
	const checkNetwork = "check the network, and that the server is up"
	switch {
	case errors.As(err, &unknownCA):
		return problem.New("its certificate is not from a trusted CA", "check that the address and the CA belong together")
	case errors.As(err, &wrongName):
		return problem.New("its certificate is not valid for "+wrongName.Host, "use a name or an address that it lists")
	case errors.As(err, &invalid) && invalid.Reason == x509.Expired:
		from, to := invalid.Cert.NotBefore.Format(time.RFC3339), invalid.Cert.NotAfter.Format(time.RFC3339)
		return problem.Errorf("its certificate is valid only from %s to %s", from, to).WithRemedy("check this machine's clock")
	case errors.As(err, &lookup):
		return problem.Errorf("the name %s does not resolve", lookup.Name).WithRemedy("check the name and this machine's DNS")
	case errors.As(err, &network) && network.Timeout():
		return problem.New("no answer in time", checkNetwork)
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return problem.New(err.Error(), checkNetwork)
}

// limited fails a reply that is too large. During discovery it comes from anyone.
type limited struct{ next http.RoundTripper }

func (l limited) WrappedRoundTripper() http.RoundTripper { return l.next }

func (l limited) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := l.next.RoundTrip(request)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, maxResponse)
	}
	return response, err
}

// EndpointOf returns the HOST:PORT of an API server's URL.
func EndpointOf(server string) string {
	parsed, err := url.Parse(server)
	if err != nil {
		return ""
	}
	return net.JoinHostPort(parsed.Hostname(), cmp.Or(parsed.Port(), "443"))
}
