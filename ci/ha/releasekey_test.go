//go:build integration && e2e

package ha

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"testing"

	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/release"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/sys/jsonfile"
)

// Nodes in namespaces cannot deploy a release, so the test reads the keys that they would verify one with.
func TestRotatingTheReleaseKey(t *testing.T) {
	s := newSite(t, endpoint, rows("cp1")+"w1,worker,SN-w1,\nw2,worker,SN-w2,\n")
	s.start("cp1", nsnode.Build(t, "controlplane", "--cluster", s.dir))
	workerImage := nsnode.Build(t, "worker", "--cluster", s.dir)
	s.start("w1", workerImage)
	s.start("w2", workerImage)
	s.waitReported(t, "cp1", "w1", "w2")
	listed := func() []ed25519.PublicKey {
		keys, err := release.ParseKeys([]byte(fileio.Text(s.dir, "release-keys.pem")))
		must(t, err)
		return keys
	}
	check := func(name string, want clusterspec.ReleaseKeys) error {
		var got clusterspec.ReleaseKeys
		if err := jsonfile.Read(s.nodes[name].Path("/var/lib/imgbuild/release-keys.json"), &got); err != nil || !got.Equal(want) {
			return errors.Join(fmt.Errorf("%s has %v, want %v", name, got, want), err)
		}
		return nil
	}
	before, _ := s.snapshot(t)
	want := clusterspec.ReleaseKeys{Revoked: listed()}

	s.powerCut("w2")
	s.says(t, true, "release rotate-key --yes", "Revoked: "+release.KeyID(want.Revoked[0]), "until they reach the cluster again: w2")
	want.Trusted = listed()
	must(t, errors.Join(check("cp1", want), check("w1", want)))
	s.says(t, true, "cluster apply", "Nothing to change")

	// The worker that was off learns of it even from a cluster that was restored to a time before.
	s.says(t, true, "cluster restore --yes "+before)
	s.powerOn("w2")
	need.Eventually(t, timeout, "the keys on w2", func() error { return check("w2", want) })
	must(t, check("w1", want))
}
