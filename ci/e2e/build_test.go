//go:build e2e

package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/testutil/testneed"
)

// An installed imgbuild, a plain user and an empty cache. After "lock" there is no network.
func TestPlainUserBuildsEveryFormatOffline(t *testing.T) {
	need.Root(t)
	testneed.Programs(t, "newuidmap", "setpriv", "ostree")
	home, err := os.MkdirTemp("", "imgbuild plain user ")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(home) })
	need.Output(t, exec.Command("cp", "--recursive", testneed.Built(t, "bin"), testneed.Built(t, "lib"), home))
	must(t, os.Chown(home, need.Nobody, need.Nobody))
	run := func(unshare string, args ...string) string {
		t.Helper()
		command := need.AsNobody(t, home, append([]string{"bin/imgbuild"}, args...)...)
		command.Dir, command.Args = home, slices.Insert(command.Args, 1, unshare)
		started := time.Now()
		output := need.Output(t, command)
		t.Logf("%s: %.1f s", strings.Join(args, " "), time.Since(started).Seconds())
		return output
	}
	const online, offline = "-m", "-mn"
	run(online, "doctor")
	run(online, "lock")
	run(offline, "build", "--role=worker")
	run(offline, "build", "--role=controlplane")
	var result struct {
		Images []struct{ Format, Path, Commit string }
	}
	must(t, json.Unmarshal([]byte(run(offline, "build", "--role=worker", "--format=ostree,raw,qcow2,iso", "--json")), &result))
	for _, image := range result.Images {
		if report := run(offline, "inspect", image.Path); !strings.Contains(report, image.Commit) {
			t.Errorf("%s does not hold the commit %s:\n%s", image.Path, image.Commit, report)
		}
	}

	repo := "--repo=" + filepath.Join(home, "out/worker.ostree")
	need.Output(t, exec.Command("ostree", repo, "fsck"))
	if commit := need.Output(t, exec.Command("ostree", repo, "rev-parse", "imgbuild/amd64/worker")); strings.TrimSpace(commit) != result.Images[0].Commit {
		t.Errorf("the repository holds %s", commit)
	}
	if sudo := need.Output(t, exec.Command("ostree", repo, "ls", result.Images[0].Commit, "/usr/bin/sudo")); !strings.HasPrefix(sudo, "-04755 0 0 ") {
		t.Errorf("owner or mode were lost: %s", sudo)
	}
	if strangers := need.Output(t, exec.Command("find", home+"/.cache", home+"/out", "-not", "-uid", "65534")); strangers != "" {
		t.Errorf("the user cannot remove these:\n%s", strangers)
	}
	run(offline, "cache", "clean")
}
