package clusterdir

import (
	"crypto/ed25519"
	"errors"
	"path/filepath"
	"slices"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/enrol"
	"imgbuild/internal/api/release"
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
	public, private, keyErr := ed25519.GenerateKey(nil)
	if err := errors.Join(listedErr, revokedErr, keyErr); err != nil {
		return nil, err
	}
	old := inCluster.Merge(clusterspec.ReleaseKeys{Revoked: slices.Concat(listed, revoked, inCluster.Trusted)})
	if len(old.Revoked) == 0 {
		return nil, problem.New("this cluster has no release key, so its nodes take no release", "make one with 'imgbuild release keygen', and build the images again")
	}
	// In this order, a crash never leaves the directory without a trusted key, or with a secret key that is not listed.
	listPath := filepath.Join(c.dir, releaseKeysFile)
	for _, file := range []File{
		{Path: listPath, Data: release.EncodeKeys(append(listed, public)...), Mode: 0o644},
		{Path: path, Data: enrol.EncodeKey(private), Mode: 0o600},
		{Path: filepath.Join(c.dir, revokedReleaseKeysFile), Data: release.EncodeKeys(old.Revoked...), Mode: 0o644},
		{Path: listPath, Data: release.EncodeKeys(public), Mode: 0o644},
	} {
		if err := c.write(file); err != nil {
			return nil, err
		}
	}
	return public, nil
}
