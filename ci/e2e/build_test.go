//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"imgbuild/ci/internal/need"
)

// asNobody runs its arguments as a plain user who has subordinate IDs, which it grants in
// a mount namespace alone.
const asNobody = `echo nobody:3000000:65536 >ids && mount --bind ids /etc/subuid && mount --bind ids /etc/subgid &&
	exec setpriv --reuid=65534 --regid=65534 --clear-groups "$@"`

// An installed imgbuild, a plain user and an empty cache. After "lock" there is no network.
func TestPlainUserBuildsEveryFormatOffline(t *testing.T) {
	need.Root(t)
	need.Programs(t, "newuidmap", "setpriv", "ostree")
	home, err := os.MkdirTemp("", "imgbuild plain user ")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(home) })
	need.Output(t, exec.Command("cp", "--recursive", need.Built(t, "bin"), need.Built(t, "lib"), home))
	must(t, os.Chown(home, 65534, 65534))
	run := func(unshare string, args ...string) string {
		t.Helper()
		command := exec.Command("unshare", append([]string{unshare, "sh", "-c", asNobody, "sh", "bin/imgbuild"}, args...)...)
		command.Dir, command.Env = home, append(os.Environ(), "HOME="+home, "XDG_CACHE_HOME=")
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

// BenchmarkRebuildAfterButaneChange compares a rebuild with its floor: copying the ISO to disk.
func BenchmarkRebuildAfterButaneChange(b *testing.B) {
	iso := need.Build(b, "worker", "iso")
	butane := filepath.Join(b.TempDir(), "site.bu")
	var copying time.Duration
	var peak int64
	for round := 0; b.Loop(); round++ {
		config := fmt.Sprintf("variant: fcos\nversion: 1.6.0\nstorage: {files: [{path: /etc/round, contents: {inline: '%d'}}]}\n", round)
		if err := os.WriteFile(butane, []byte(config), 0o600); err != nil {
			b.Fatal(err)
		}
		rebuild := exec.Command(need.Imgbuild(b), "build", "--role=worker", "--butane", butane, "-o", filepath.Dir(iso))
		need.Output(b, rebuild)
		peak = max(peak, rebuild.ProcessState.SysUsage().(*syscall.Rusage).Maxrss*1024)

		b.StopTimer()
		started := time.Now()
		need.Output(b, exec.Command("sh", "-c", `cp "$0" "$0.new" && sync "$0.new" && mv "$0.new" "$0.copy"`, iso))
		copying += time.Since(started)
		b.StartTimer()
	}
	b.ReportMetric(b.Elapsed().Seconds()/float64(b.N), "s/rebuild")
	b.ReportMetric(b.Elapsed().Seconds()/copying.Seconds(), "x-copying")
	b.ReportMetric(float64(peak)/1e6, "peak-MB")
}
