package clusterdir

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/enrol"
	"imgbuild/internal/api/release"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
)

// ReleaseKeys returns the public keys that new images take upgrades from.
func (c *Cluster) ReleaseKeys() ([]ed25519.PublicKey, error) {
	listed, listedErr := c.readReleaseKeys(releaseKeysFile)
	revoked, revokedErr := c.readReleaseKeys(revokedReleaseKeysFile)
	return slices.DeleteFunc(listed, clusterspec.ReleaseKeys{Revoked: revoked}.Revokes), errors.Join(listedErr, revokedErr)
}

func (c *Cluster) readReleaseKeys(name string) ([]ed25519.PublicKey, error) {
	path := filepath.Join(c.dir, name)
	if absent(path) {
		return nil, nil
	}
	text, err := textfile.Read(path, maxFileSize)
	if err != nil {
		return nil, err
	}
	keys, err := release.ParseKeys(text)
	if err != nil {
		return nil, problem.At(path, 0, "", err)
	}
	return keys, nil
}

// ReleaseKeyPath returns the place of the key that signs releases.
func (c *Cluster) ReleaseKeyPath() (string, error) {
	if shared := c.sharedReleases(); shared != "" {
		path := filepath.Join(shared, secretsDir, releaseKeyFile)
		if absent(path) {
			return "", problem.Errorf("%s does not exist, as git leaves it out", path).WithRemedy("copy it from where the first site was made, or name it with --key")
		}
		return path, nil
	}
	path, err := c.secretPath(releaseKeyFile)
	if err == nil && absent(path) && fileio.Exists(filepath.Join(c.dir, releaseKeysFile)) {
		return "", fmt.Errorf("%s does not exist, and nodes take releases from no new key: %s, or name it with --key", path, restoreRemedy)
	} else if err == nil && absent(path) {
		return "", problem.Errorf("%s does not exist", path).WithRemedy("name your key with --key, or make one with 'imgbuild release keygen'")
	}
	return path, err
}

// NewReleaseKey makes the directory's key, and returns where it is. It replaces none, since nodes
// may trust that alone.
func (c *Cluster) NewReleaseKey() (public ed25519.PublicKey, path string, err error) {
	if path, err = c.secretPath(releaseKeyFile); err != nil {
		return nil, "", err
	}
	unlock, err := c.lock()
	if err != nil {
		return nil, "", err
	}
	defer unlock()
	if shared := c.sharedReleases(); shared != "" {
		return nil, "", problem.Errorf("%s has its release key from %s", c.dir, shared).WithRemedy("to make a further one, give -o FILE")
	}
	if fileio.Exists(path) {
		return nil, "", problem.Errorf("%s already exists, and nodes may trust no other key", path).WithRemedy("to make a further one, give -o FILE")
	}
	known, err := c.ReleaseKeys()
	if err != nil {
		return nil, "", err
	}
	public, private, err := ed25519.GenerateKey(nil)
	if err == nil {
		err = atomicfile.Write(atomicfile.Follow(filepath.Join(c.dir, releaseKeysFile)), release.EncodeKeys(append(known, public)...), 0o644)
	}
	if err == nil {
		err = atomicfile.Write(path, enrol.EncodeKey(private), 0o600)
	}
	return public, path, err
}
