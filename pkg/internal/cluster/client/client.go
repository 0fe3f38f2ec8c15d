// Package client is an admin's connection to the API server of a cluster.
package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
	"imgbuild/pkg/nodeconfig"
)

const (
	connectTimeout = 5 * time.Second
	requestTimeout = 20 * time.Second
	// maxKubeconfigSize leaves room for a kubeconfig with thousands of contexts.
	maxKubeconfigSize = 16 << 20
)

// API is an admin's connection to a cluster.
type API struct {
	server *api.Cluster
	cas    []*x509.Certificate
	kube   *kubeclient.Client
	// own is nil for a user who logs in without a client certificate.
	own    *tls.Certificate
	config *rest.Config
}

// Connect uses the user's kubeconfig files. As with kubectl, the first to set a value
// wins, and an empty context means the current one.
func Connect(paths []string, contextName string) (*API, error) {
	merged := api.NewConfig()
	merged.CurrentContext = contextName
	for _, path := range paths {
		if _, err := os.Lstat(path); err != nil && len(paths) > 1 {
			continue
		}
		config, err := readKubeconfig(path)
		if err != nil {
			return nil, err
		}
		merged.CurrentContext = cmp.Or(merged.CurrentContext, config.CurrentContext)
		addMissing(merged.Clusters, config.Clusters)
		addMissing(merged.AuthInfos, config.AuthInfos)
		addMissing(merged.Contexts, config.Contexts)
	}
	return newAPI(merged, strings.Join(paths, string(os.PathListSeparator)))
}

// ListedKubeconfigs returns the files in $KUBECONFIG.
func ListedKubeconfigs() []string {
	return slices.DeleteFunc(filepath.SplitList(os.Getenv("KUBECONFIG")), func(path string) bool { return path == "" })
}

// ConnectDirectly is Connect for a server inside this host, which no proxy could reach.
func ConnectDirectly(path string) (*API, error) {
	config, err := readKubeconfig(path)
	if err != nil {
		return nil, err
	}
	return newAPI(config, path, func(c *rest.Config) { c.Proxy = http.ProxyURL(nil) })
}

func addMissing[T any](to, from map[string]T) {
	for name, value := range from {
		if _, ok := to[name]; !ok {
			to[name] = value
		}
	}
}

// readKubeconfig is clientcmd.LoadFromFile with a size limit and any text encoding.
func readKubeconfig(path string) (*api.Config, error) {
	text, err := textfile.Read(path, maxKubeconfigSize)
	if err != nil {
		return nil, err
	}
	config, err := clientcmd.Load(text)
	if err != nil { // the parser's message may quote a key
		return nil, problem.Errorf("%s is not a kubeconfig", path).WithRemedy("name the file that kubectl uses for this cluster")
	}
	for _, cluster := range config.Clusters {
		cluster.LocationOfOrigin = path
	}
	for _, user := range config.AuthInfos {
		user.LocationOfOrigin = path
	}
	return config, clientcmd.ResolveLocalPaths(config)
}

func newAPI(config *api.Config, origin string, changes ...func(*rest.Config)) (*API, error) {
	if err := errors.Join(api.MinifyConfig(config), clientcmd.ConfirmUsable(*config, "")); err != nil {
		cause, _, _ := strings.Cut(err.Error(), "\n")
		return nil, problem.Errorf("%s: %s", origin, cause).WithRemedy("choose a working context with --context")
	}
	restConfig, err := clientcmd.NewDefaultClientConfig(*config, nil).ClientConfig()
	if err == nil {
		err = rest.LoadTLSFiles(restConfig)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", origin, err)
	}
	cas, err := cert.ParseCertsPEM(restConfig.CAData)
	if err != nil {
		return nil, problem.Errorf("%s names no CA certificate, and nodes need one to trust the cluster", origin).
			WithRemedy("add certificate-authority-data")
	}
	restConfig.Dial = (&net.Dialer{Timeout: connectTimeout}).DialContext
	restConfig.Timeout = requestTimeout
	restConfig.QPS = -1 // Requests go one after another, and approving a rack takes many.
	restConfig.WarningHandler = rest.NoWarnings{}
	for _, change := range changes {
		change(restConfig)
	}
	return connect(restConfig, cas, origin)
}

// At returns the same admin's connection to another HOST:PORT of the cluster.
func (a *API) At(endpoint string) (*API, error) {
	config := rest.CopyConfig(a.config)
	config.Host, config.ServerName = "https://"+endpoint, ""
	return connect(config, a.cas, endpoint)
}

func connect(restConfig *rest.Config, cas []*x509.Certificate, origin string) (*API, error) {
	httpClient, err := rest.HTTPClientFor(restConfig)
	if err != nil {
		return nil, problem.Errorf("%s: %w", origin, err).WithRemedy("check its certificate and key")
	}
	url, _, err := rest.DefaultServerUrlFor(restConfig)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", origin, err)
	}
	server := &api.Cluster{
		Server:                   strings.TrimSuffix(url.String(), "/"),
		TLSServerName:            restConfig.ServerName,
		CertificateAuthorityData: restConfig.CAData,
	}
	kube, err := kubeclient.New(restConfig, httpClient)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", origin, err)
	}
	connection := &API{server: server, cas: cas, kube: kube, config: restConfig}
	if own, err := tls.X509KeyPair(restConfig.CertData, restConfig.KeyData); err == nil {
		connection.own = &own
	}
	return connection, nil
}

// Kube returns the typed client. Explain puts its errors into words.
func (a *API) Kube() *kubeclient.Client { return a.kube }

// Server returns the API server's URL.
func (a *API) Server() string { return a.server.Server }

// CAs returns the certificates that the admin trusts.
func (a *API) CAs() []*x509.Certificate { return a.cas }

// Certificate returns the admin's own, or nil for one who logs in by other means.
func (a *API) Certificate() *x509.Certificate {
	if a.own == nil {
		return nil
	}
	return a.own.Leaf
}

// Members returns a client for the control planes' member port, or nil without a Certificate.
func (a *API) Members() *memberapi.Client {
	if a.own == nil {
		return nil
	}
	return memberapi.NewClient(*a.own, a.Join().CAPins)
}

// Join returns what makes a node find this cluster and refuse all others.
func (a *API) Join() nodeconfig.Join {
	var join nodeconfig.Join
	if server, err := url.Parse(a.server.Server); err == nil {
		join.Endpoint = net.JoinHostPort(server.Hostname(), cmp.Or(server.Port(), "443"))
	}
	for _, ca := range a.cas {
		join.CAPins = append(join.CAPins, joinfile.Pin(ca))
	}
	return join
}

// Dialer opens a connection on a network that this process has no route to.
type Dialer func(ctx context.Context, network, address string) (net.Conn, error)

// FromKubeconfig connects with the text of a kubeconfig. Errors name origin as its file. dial may be nil.
func FromKubeconfig(text []byte, origin string, dial Dialer) (*API, error) {
	config, err := clientcmd.Load(text)
	if err != nil {
		return nil, err
	}
	if dial == nil {
		return newAPI(config, origin)
	}
	return newAPI(config, origin, func(config *rest.Config) {
		config.Dial, config.Proxy = dial, http.ProxyURL(nil)
		config.NextProtos = []string{"http/1.1"} // HTTP/2 would cling to a machine that has lost its power.
	})
}
