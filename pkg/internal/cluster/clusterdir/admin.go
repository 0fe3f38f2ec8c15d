package clusterdir

import (
	"crypto/x509"
	"path/filepath"
	"time"

	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/pkg/internal/cluster/client"
)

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
	if admin.kubeconfig, err = newAdminKubeconfig(c.NodeConfig(), ca, time.Now()); err != nil {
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
