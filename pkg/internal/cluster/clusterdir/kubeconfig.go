package clusterdir

import (
	"crypto/x509"
	"path/filepath"
	"slices"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
	"imgbuild/pkg/internal/cluster/client"
)

// AdminKubeconfig returns the admin's kubeconfig, for the endpoint that the settings name
// now: they may have been edited since Init.
func (c *Cluster) AdminKubeconfig() ([]byte, error) {
	path, err := c.secretPath(adminFile)
	if err != nil {
		return nil, err
	}
	text, err := textfile.Read(path, maxFileSize)
	if err != nil {
		return nil, err
	}
	// The parser's message is dropped, as it may quote the key.
	config, err := clientcmd.Load(text)
	if err != nil || api.MinifyConfig(config) != nil {
		return nil, problem.Problem{File: path, Cause: "it is not a whole kubeconfig", Remedy: restoreRemedy}
	}
	current := config.Contexts[config.CurrentContext]
	server, user := config.Clusters[current.Cluster], config.AuthInfos[current.AuthInfo]
	if server == nil || user == nil {
		return nil, problem.Problem{File: path, Cause: "its context names no cluster or no user", Remedy: restoreRemedy}
	}
	cas, _ := cert.ParseCertsPEM(server.CertificateAuthorityData) // none, if they do not parse
	if !slices.ContainsFunc(cas, func(ca *x509.Certificate) bool { return joinfile.Pin(ca) == joinfile.Pin(c.ca) }) {
		return nil, c.foreignSecret(path)
	}
	server.Server = "https://" + c.NodeConfig().Endpoint
	return client.WriteKubeconfig(c.NodeConfig().Name, server, c.NodeConfig().Name+"-admin", user)
}

// API connects with the directory's admin kubeconfig.
func (c *Cluster) API() (*client.API, error) { return c.APIThrough(nil) }

// APIThrough is API for a cluster on a network that only dial reaches.
func (c *Cluster) APIThrough(dial client.Dialer) (*client.API, error) {
	text, err := c.AdminKubeconfig()
	if err != nil {
		return nil, err
	}
	return client.FromKubeconfig(text, filepath.Join(c.dir, secretsDir, adminFile), dial)
}

// InitialAPI connects to the endpoint that Init was given, whatever the settings say now.
func (c *Cluster) InitialAPI() (*client.API, error) {
	return client.Connect([]string{filepath.Join(c.dir, secretsDir, adminFile)}, "")
}
