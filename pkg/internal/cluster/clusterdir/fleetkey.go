package clusterdir

import (
	"crypto/ed25519"
	"fmt"
	"path/filepath"
	"slices"

	"imgbuild/internal/api/enrol"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
)

// FleetKeys returns the public half of every fleet key, oldest first, revoked or not.
func (c *Cluster) FleetKeys() ([]ed25519.PublicKey, error) {
	path := filepath.Join(c.dir, fleetKeysFile)
	if absent(path) {
		return nil, nil
	}
	text, err := textfile.Read(path, maxFileSize)
	if err != nil {
		return nil, err
	}
	keys, ok := enrol.ParsePublicKeys(text)
	if !ok {
		return nil, problem.Problem{File: path, Cause: "it is not a list of Ed25519 public keys in PEM form", Remedy: "restore it from git"}
	}
	return keys, nil
}

// FleetKey returns the key for new worker images, or nil if this checkout has none.
func (c *Cluster) FleetKey() (ed25519.PrivateKey, error) {
	path := filepath.Join(c.dir, secretsDir, fleetKeyFile)
	if absent(path) {
		return nil, nil
	}
	text, err := textfile.Read(path, maxFileSize)
	if err != nil {
		return nil, err
	}
	const orRotate = ", or make a new key with 'imgbuild cluster rotate-key'"
	key, err := enrol.ParseKey(text)
	if err != nil {
		return nil, problem.Problem{File: path, Cause: err.Error(), Remedy: restoreRemedy + orRotate}
	}
	known, err := c.FleetKeys()
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(known, func(public ed25519.PublicKey) bool { return public.Equal(key.Public()) }) {
		return nil, problem.Problem{File: path,
			Cause:  fmt.Sprintf("its public half is not in %s, so the cluster would not know it", filepath.Join(c.dir, fleetKeysFile)),
			Remedy: "bring that file up to date from git" + orRotate}
	}
	return key, nil
}

// NewFleetKey makes the key that worker images get from now on. The earlier ones stay
// good until they are revoked.
func (c *Cluster) NewFleetKey() (ed25519.PublicKey, error) {
	secretPath, err := c.secretPath(fleetKeyFile)
	if err != nil {
		return nil, err
	}
	unlock, err := c.lock()
	if err != nil {
		return nil, err
	}
	defer unlock()
	known, err := c.FleetKeys()
	if err != nil {
		return nil, err
	}
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	// The public half goes first: a crash in between leaves the old key in use, and lists
	// one that nobody holds.
	if err := atomicfile.Write(atomicfile.Follow(filepath.Join(c.dir, fleetKeysFile)), encodeFleetKeys(append(known, public)...), 0o644); err != nil {
		return nil, err
	}
	if err := atomicfile.Write(atomicfile.Follow(secretPath), enrol.EncodeKey(private), 0o600); err != nil {
		return nil, err
	}
	return public, nil
}

func encodeFleetKeys(keys ...ed25519.PublicKey) []byte {
	return enrol.EncodePublicKeys(keys, func(key ed25519.PublicKey) string { return "Fleet key " + enrol.KeyID(key) })
}
