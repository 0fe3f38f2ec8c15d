// Package clusterdir keeps a cluster's directory, which holds its settings and its keys,
// and makes bootstrap tokens in a cluster's API.
package clusterdir

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
	"imgbuild/pkg/internal/cluster/inventory"
	"imgbuild/pkg/nodeconfig"
)

// The entries of a cluster directory.
const (
	settingsFile = "cluster.toml"
	publicCAFile = "ca.crt"
	ignoreFile   = ".gitignore"
	secretsDir   = "secrets"

	fleetKeysFile = "fleet-keys.pem"
	// sealingKeyIDFile tells whether secrets/ has the right sealing key.
	sealingKeyIDFile = "sealing-key.id"
	releaseKeysFile  = "release-keys.pem"
	revocationsFile  = "revocations.json"
	manifestsDir     = "manifests"
	poolsDir         = "pools"

	// These are in secretsDir.
	adminFile      = "admin.kubeconfig"
	fleetKeyFile   = "fleet.key"
	releaseKeyFile = "release.key"
	sealingKeyFile = "sealing.key"
)

// maxFileSize bounds each file in a cluster directory.
const maxFileSize = 1 << 20

// Cluster is the public part of a cluster directory. Secrets are read on demand, so a
// checkout without them serves for workers.
type Cluster struct {
	dir      string
	settings settings
	ca       *x509.Certificate
	// history is empty until the CA is rotated.
	history []*x509.Certificate
	// siteAddresses are those of the site that this directory tries out, if it does.
	siteAddresses []clusterspec.AddressRange
}

// Open reads cluster.toml and the CA of a directory that Init made. Spec reads the rest.
func Open(dir string) (*Cluster, error) {
	c, err := open(dir)
	if err != nil {
		return nil, err
	}
	return c, nil
}

// open returns what it understood along with the problems, unless dir is no cluster's.
func open(dir string) (*Cluster, error) {
	path := filepath.Join(dir, settingsFile)
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		return nil, problem.Errorf("%s is a file", dir).WithRemedy("name the cluster's directory, which holds %s", settingsFile)
	}
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return nil, problem.Errorf("%s does not exist", path).WithRemedy("name a cluster directory, or make one with 'imgbuild cluster init'")
	}
	text, err := textfile.Read(path, maxFileSize)
	if err != nil {
		return nil, err
	}

	ignoreOldOutputs(dir)

	var problems problem.List
	settings, err := parseSettings(path, text)
	problems.Add(err)
	ca, err := readCA(filepath.Join(dir, publicCAFile))
	if err != nil {
		problems.Add(fmt.Errorf("%w (it is a copy of %s/%s)", err, secretsDir, publicCAFile))
	}
	history, err := clustertls.ReadHistory(dir)
	problems.Add(err)
	c := &Cluster{dir: dir, settings: settings, ca: ca, history: history}
	c.followSite()
	return c, problems.Err()
}

// Dir returns the directory, as it was named to Open.
func (c *Cluster) Dir() string { return c.dir }

// NodeConfig returns what a control plane needs beside ControlPlaneFiles.
func (c *Cluster) NodeConfig() nodeconfig.Cluster { return c.settings.spec.Cluster }

// Join returns what makes a node find this cluster and refuse all others.
func (c *Cluster) Join() nodeconfig.Join {
	return nodeconfig.Join{Endpoint: c.NodeConfig().Endpoint, CAPins: []string{joinfile.Pin(c.ca)},
		FormerCAPins: clustertls.Pins(clustertls.FormerCAs(c.history))}
}

// secretPath returns the place of a secret, or says why this checkout has none.
func (c *Cluster) secretPath(name string) (string, error) {
	dir := filepath.Join(c.dir, secretsDir)
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		return "", problem.Errorf("%s does not exist, as git leaves it out", dir).WithRemedy("copy it from where 'imgbuild cluster init' ran")
	}
	return filepath.Join(dir, name), nil
}

func (c *Cluster) hasSecret(name string) bool { return !absent(filepath.Join(c.dir, secretsDir, name)) }

// Files lists the files of dir that no output may overwrite.
func Files(dir string) []string {
	secrets := []string{
		adminFile, fleetKeyFile, releaseKeyFile, sealingKeyFile, recoveryCodesFile, keyringFile, rotationFile,
		clustertls.HistoryFile, serviceAccountKeys + ".key", serviceAccountKeys + ".pub",
	}
	for _, authority := range authorities {
		secrets = append(secrets, authority.stem+".crt", authority.stem+".key")
	}
	var paths []string
	for _, name := range []string{
		settingsFile, publicCAFile, clustertls.HistoryFile, fleetKeysFile, releaseKeysFile, revokedReleaseKeysFile, sealingKeyIDFile,
		revocationsFile, chartsLockFile, FlashedFile, inventory.CSVName, inventory.TOMLName,
	} {
		paths = append(paths, filepath.Join(dir, name))
	}
	for _, name := range secrets {
		paths = append(paths, filepath.Join(dir, secretsDir, name))
	}
	return paths
}

// lock keeps two commands from each rewriting a file without the other's change.
func (c *Cluster) lock() (unlock func(), err error) {
	dir := flock.New(c.dir, flock.SetFlag(os.O_RDONLY))
	// NFS locks only what is open for writing, which a directory never is.
	err = dir.Lock()
	if err != nil && !errors.Is(err, unix.EBADF) && !errors.Is(err, unix.EISDIR) && !errors.Is(err, unix.ENOLCK) {
		return nil, fmt.Errorf("cannot lock %s: %w", c.dir, err)
	}
	return func() { _ = dir.Close() }, nil
}

// absent is false for a path that cannot be looked at, so that reading it says why.
func absent(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}
