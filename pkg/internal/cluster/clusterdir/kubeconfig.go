package clusterdir

import (
	"crypto/x509"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/sys/atomicfile"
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

// API connects with the directory's admin kubeconfig. A checkout without one uses $KUBECONFIG.
func (c *Cluster) API() (*client.API, error) {
	listed := client.ListedKubeconfigs()
	switch _, err := c.secretPath(adminFile); {
	case len(listed) > 0 && absent(c.AdminPath()):
		return c.APIWith(listed, "")
	case err != nil:
		return nil, problem.Errorf("%s does not exist, as git leaves it out", filepath.Dir(c.AdminPath())).
			WithRemedy("name your own kubeconfig with --kubeconfig or $KUBECONFIG, or copy it from where 'imgbuild cluster init' ran")
	}
	return c.APIThrough(nil)
}

// APIWith connects with a person's kubeconfig, which must be for this cluster.
func (c *Cluster) APIWith(kubeconfigs []string, context string) (*client.API, error) {
	connection, err := client.Connect(kubeconfigs, context)
	if err == nil && !slices.Contains(connection.CAPins(), joinfile.Pin(c.ca)) {
		return nil, problem.Errorf("%s is for another cluster than %s, or its CA has been rotated since", strings.Join(kubeconfigs, ", "), c.dir).
			WithRemedy("get one from 'imgbuild cluster kubeconfig --user', or choose another --context")
	}
	return connection, err
}

// APIThrough is API for a cluster on a network that only dial reaches.
func (c *Cluster) APIThrough(dial client.Dialer) (*client.API, error) {
	text, err := c.AdminKubeconfig()
	if err != nil {
		return nil, err
	}
	return client.FromKubeconfig(text, filepath.Join(c.dir, secretsDir, adminFile), dial)
}

// InitialAPI connects to the endpoint that Init or the last renumbering has stored, whatever the settings say now.
func (c *Cluster) InitialAPI() (*client.API, error) {
	return client.Connect([]string{filepath.Join(c.dir, secretsDir, adminFile)}, "")
}

// SaveEndpoint stores the settings' endpoint in the admin's kubeconfig, if the checkout has that.
func (c *Cluster) SaveEndpoint() error {
	if absent(c.AdminPath()) {
		return nil
	}
	text, err := c.AdminKubeconfig()
	if err != nil {
		return err
	}
	return c.write(File{Path: c.AdminPath(), Data: text, Mode: 0o600})
}

// Admin is a credential that can take the place of the directory's. It is only in memory until SaveAdmin.
type Admin struct {
	// API connects with it.
	API        *client.API
	kubeconfig []byte
}

// Certificate returns the admin's certificate.
func (a Admin) Certificate() *x509.Certificate { return a.API.Certificate() }

// NewAdmin signs a new admin credential with the CA key.
func (c *Cluster) NewAdmin() (Admin, error) {
	stem, err := c.secretPath(clusterAuthority.stem)
	if err != nil {
		return Admin{}, err
	}
	ca, err := readKeyPair(stem)
	if err != nil {
		return Admin{}, err
	}
	if joinfile.Pin(ca.cert) != joinfile.Pin(c.ca) {
		return Admin{}, c.foreignSecret(stem + ".crt")
	}
	var admin Admin
	if admin.kubeconfig, err = newAdminKubeconfig(c.NodeConfig(), ca, c.history, time.Now()); err != nil {
		return Admin{}, err
	}
	admin.API, err = client.FromKubeconfig(admin.kubeconfig, c.AdminPath(), nil)
	return admin, err
}

// SaveAdmin replaces the directory's admin kubeconfig.
func (c *Cluster) SaveAdmin(admin Admin) error {
	return atomicfile.Write(atomicfile.Follow(c.AdminPath()), admin.kubeconfig, 0o600)
}

// AdminPath returns the path of the directory's admin kubeconfig.
func (c *Cluster) AdminPath() string { return filepath.Join(c.dir, secretsDir, adminFile) }
