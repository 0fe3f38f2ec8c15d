package upgrade

import (
	"errors"
	"io/fs"

	"imgbuild/internal/api/clusterkeys"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/release"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/sys/jsonfile"
	"imgbuild/internal/text/problem"
)

// KeysPath has what the cluster has told the node of release keys.
const KeysPath = "/var/lib/imgbuild/release-keys.json"

type storedKeys struct {
	Version int `json:"version"`
	clusterspec.ReleaseKeys
}

func (m *Machine) readKeys() (clusterspec.ReleaseKeys, error) {
	var stored storedKeys
	if err := jsonfile.Read(m.path(KeysPath), &stored); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return stored.ReleaseKeys, problem.Errorf("%w", err).WithRemedy("remove it and reboot, and the node takes the cluster's keys again")
	}
	return stored.ReleaseKeys, nil
}

// FollowKeys adds what the cluster says to what the node knows. A cluster that was restored may know less.
func (m *Machine) FollowKeys(published clusterspec.ReleaseKeys) error {
	known, err := m.readKeys()
	if merged := known.Merge(published); err == nil && !merged.Equal(known) {
		return fileio.KeepJSON(m.path(KeysPath), storedKeys{clusterstate.Version, merged}, 0o644)
	}
	return err
}

// currentKeys returns the image's keys and the cluster's, without those that are revoked. A node whose image has
// none is meant to take no release.
func (m *Machine) currentKeys() (clusterspec.ReleaseKeys, error) {
	known, err := m.readKeys()
	if err != nil || len(m.Keys) == 0 {
		return clusterspec.ReleaseKeys{}, err
	}
	return known.Merge(clusterspec.ReleaseKeys{Trusted: m.Keys}), nil
}

// keyIDs is empty if the keys cannot be read, since the node then takes no release.
func (m *Machine) keyIDs() (ids []string) {
	keys, _ := m.currentKeys()
	for _, key := range keys.Trusted {
		ids = append(ids, release.KeyID(key))
	}
	return ids
}

// verify fails unless a key that the node trusts now has signed a release.
func (m *Machine) verify(signed release.Signed) error {
	keys, err := m.currentKeys()
	if err != nil {
		return err
	}
	if keys.Revokes(signed.Key) {
		return problem.Errorf("%s is signed with the key %s, which is revoked", signed, release.KeyID(signed.Key)).
			WithRemedy("release the build again with 'imgbuild release create'")
	}
	return signed.Verify(keys.Trusted...)
}

// needsKeys reports whether the machine is a control plane whose data an OS can read only if it manages keys.
func (m *Machine) needsKeys() bool {
	return fileio.Exists(m.Root, clusterkeys.KeyringPath) || fileio.Exists(m.Root, clusterkeys.SigningCAPath)
}
