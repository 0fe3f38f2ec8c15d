package personalize

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/pkg/nodeconfig"
)

func TestAnImageTrustsOnlyTheReleaseKeysThatItWasGiven(t *testing.T) {
	dir, lab := newCluster(t, "10.0.0.1")
	otherDir, other := newCluster(t, "10.0.0.2")
	own, theirs := must(lab.ReleaseKeys()), must(other.ReleaseKeys())
	files := []string{filepath.Join(otherDir, "release-keys.pem"), filepath.Join(dir, "release-keys.pem")}
	blank := Target{Role: nodeconfig.Worker}
	equal(t, len(render(t, Options{}, blank).node.ReleaseKeys), 0)
	public := render(t, Options{ReleaseKeys: files[:1]}, blank)
	equal(t, public.node.ReleaseKeys, theirs)
	equal(t, public.Secret, false)
	both := render(t, Options{Cluster: dir, ReleaseKeys: files}, blank)
	equal(t, both.node.ReleaseKeys, append(own, theirs...))
	again := Target{Role: nodeconfig.Worker, Embedded: both.Ignition}
	equal(t, render(t, Options{Name: "n1"}, again).node.ReleaseKeys, both.node.ReleaseKeys)

	private := must(lab.ReleaseKeyPath())
	for path, text := range render(t, Options{Cluster: dir}, Target{Role: nodeconfig.ControlPlane}).files {
		if strings.Contains(text, strings.Split(string(must(os.ReadFile(private))), "\n")[1]) {
			t.Errorf("%s holds the signing key", path)
		}
	}
	if _, err := Load(Options{ReleaseKeys: []string{private}}); err == nil || !strings.Contains(err.Error(), "private key") {
		t.Errorf("got %v", err)
	}
	// A directory from before there were releases has no key, and the old cluster's must not stay.
	succeed(t, os.Remove(files[0]))
	equal(t, len(render(t, Options{Cluster: otherDir}, again).node.ReleaseKeys), 0)
}
