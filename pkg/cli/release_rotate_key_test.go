package cli_test

import (
	"os"
	"path/filepath"
	"testing"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/release"
	"imgbuild/internal/sys/atomicfile"
)

func TestAReleaseKeyRotationThatFailsHalfWayCanBeFinished(t *testing.T) {
	s := newStage(t)
	first, err := s.directory().ReleaseKeys()
	s.must(err)
	oldSecret := filepath.Join(t.TempDir(), "old.key")
	s.must(atomicfile.Copy(oldSecret, filepath.Join(s.dir, "secrets/release.key"), 0o600))
	s.says(2, "Give --yes", "release rotate-key")
	s.says(0, "Nothing to change", "cluster apply --no-wait")

	s.fault = failWrites(clusterstate.SpecSecret)
	s.says(1, "to finish, run 'imgbuild cluster apply'", "release rotate-key --yes")
	s.fault = nil
	s.says(0, "release key "+release.KeyID(first[0])+": revoked", "cluster apply --no-wait")
	second, err := s.directory().ReleaseKeys()
	s.must(err)
	want := clusterspec.ReleaseKeys{Trusted: second, Revoked: first}
	if got := s.spec().ReleaseKeys; len(second) != 1 || !got.Equal(want) {
		t.Fatalf("the cluster has %v, want %v", got, want)
	}
	s.says(1, "this key is revoked", "release create some.ostree --key", oldSecret)

	// A checkout from before the rotation undoes nothing.
	s.must(os.Remove(filepath.Join(s.dir, "revoked-release-keys.pem")))
	s.write("release-keys.pem", string(release.EncodeKeys(first...)))
	s.write("inventory.csv", "name\nbox\n")
	s.says(0, "add    row box", "cluster apply --no-wait")
	if got := s.spec().ReleaseKeys; !got.Equal(want) {
		t.Errorf("the cluster has %v, want %v", got, want)
	}
}
