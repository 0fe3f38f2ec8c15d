package clusterdir

import (
	"crypto/ed25519"
	"errors"
	"path/filepath"
	"slices"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/enrol"
	"imgbuild/internal/api/release"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
)

const revokedReleaseKeysFile = "revoked-release-keys.pem"

// RotatedReleaseKeys returns what running nodes are told. Until a key is revoked that is nothing, and they go by their images.
func (c *Cluster) RotatedReleaseKeys() (keys clusterspec.ReleaseKeys, err error) {
	if keys.Revoked, err = c.readReleaseKeys(revokedReleaseKeysFile); err != nil || len(keys.Revoked) == 0 {
		return keys, err
	}
	keys.Trusted, err = c.readReleaseKeys(releaseKeysFile)
	return keys.Merge(keys), err
}

// RotateReleaseKey makes a new key, and revokes all that the directory or the cluster has trusted. It returns the
// new key's public half.
func (c *Cluster) RotateReleaseKey(inCluster clusterspec.ReleaseKeys) (ed25519.PublicKey, error) {
	path, err := c.secretPath(releaseKeyFile)
	if err != nil {
		return nil, err
	}
	unlock, err := c.lock()
	if err != nil {
		return nil, err
	}
	defer unlock()
	listed, listedErr := c.readReleaseKeys(releaseKeysFile)
	revoked, revokedErr := c.readReleaseKeys(revokedReleaseKeysFile)
	if err := errors.Join(listedErr, revokedErr); err != nil {
		return nil, err
	}
	old := inCluster.Merge(clusterspec.ReleaseKeys{Revoked: slices.Concat(listed, revoked, inCluster.Trusted)})
	if len(old.Revoked) == 0 {
		return nil, problem.New("this cluster has no release key, so its nodes take no release", "make one with 'imgbuild release keygen', and build the images again")
	}
	public, store, err := c.nextReleaseKey(path, old)
	if err != nil {
		return nil, err
	}
	// In this order, a crash never leaves the directory without a trusted key, or with a secret key that is not listed.
	listPath := filepath.Join(c.dir, releaseKeysFile)
	writeKeys := func(path string, keys ...ed25519.PublicKey) func() error {
		return func() error { return c.write(File{Path: path, Data: release.EncodeKeys(keys...), Mode: 0o644}) }
	}
	for _, step := range []func() error{
		writeKeys(listPath, append(listed, public)...), store, writeKeys(filepath.Join(c.dir, revokedReleaseKeysFile), old.Revoked...), writeKeys(listPath, public),
	} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return public, nil
}

// nextReleaseKey returns a key that is not among the old ones, and what puts it in the place of the one at path. The
// first of the sites that share a key makes the next, and the others take that.
func (c *Cluster) nextReleaseKey(path string, old clusterspec.ReleaseKeys) (public ed25519.PublicKey, store func() error, err error) {
	shared := c.settings.sharedDir()
	if shared == "" || c.settings.isTrial {
		public, private, err := ed25519.GenerateKey(nil)
		return public, func() error { return c.write(File{Path: path, Data: enrol.EncodeKey(private), Mode: 0o600}) }, err
	}
	if public, err = prepareShared(shared); err == nil && old.Revokes(public) {
		public, err = newSharedKey(shared)
	}
	return public, func() error { return fileio.Remove(path) }, err
}
