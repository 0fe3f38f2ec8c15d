//go:build integration && e2e

package upgrade

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/ci/internal/need"
)

// A builder that has nothing but the downloads makes the same commit from the same lock.
func TestUnchangedRebuildShipsNothing(t *testing.T) {
	dir, first, second, fresh := need.Cluster(t, endpoint), t.TempDir(), t.TempDir(), t.TempDir()
	build := func(out string) string {
		need.Run(t, "build", "--role=worker", "--format=ostree", "--lock", filepath.Join(dir, "imgbuild.lock"), "-o", out)
		return need.Run(t, "release", "create", filepath.Join(out, "worker.ostree"), "--cluster", dir)
	}
	before := build(first)
	cache, err := os.UserCacheDir()
	must(t, err)
	must(t, os.MkdirAll(fresh+"/imgbuild/v1", 0o700))
	need.Output(t, exec.Command("cp", "--archive", "--reflink=auto", cache+"/imgbuild/v1/blobs", fresh+"/imgbuild/v1/"))
	t.Setenv("XDG_CACHE_HOME", fresh)
	if after := build(second); after != before {
		commits := []string{describe(t, first+"/worker.ostree").Commit, describe(t, second+"/worker.ostree").Commit}
		t.Errorf("the rebuild made a release:\n%s\n%s", strings.TrimSpace(after), ostree(t, dir+"/releases", append([]string{"diff"}, commits...)...))
	}
}
