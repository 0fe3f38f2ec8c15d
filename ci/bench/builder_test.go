//go:build e2e

package bench

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/testutil/testneed"
)

// builder is imgbuild with a folder, a cache and guest programs of its own.
type builder struct{ dir, downloads string }

func newBuilder(b *testing.B) builder {
	b.Helper()
	cache, err := os.UserCacheDir()
	must(b, err)
	own := builder{dir: b.TempDir(), downloads: filepath.Join(cache, "imgbuild/v1")}
	run(b, "cp", "--recursive", testneed.Built(b, "lib/imgbuild/amd64"), own.dir+"/guests")
	need.Build(b, "worker", "ostree") // The user's cache now has the downloads and the tools.
	own.forgetBuilds(b)
	return own
}

// forgetBuilds leaves the downloads and the tools tree.
func (own builder) forgetBuilds(b *testing.B) {
	b.Helper()
	cache := own.dir + "/cache/imgbuild/v1"
	run(b, "rm", "-rf", cache, own.dir+"/out")
	must(b, os.MkdirAll(cache+"/entries", 0o700))
	run(b, "cp", "--archive", own.downloads+"/blobs", cache)
	run(b, "cp", "--archive", own.downloads+"/entries/tools", own.downloads+"/entries/resolved", cache+"/entries")
}

// run returns the peak memory of imgbuild's own process in MB, as last seen before it ended.
func (own builder) run(b *testing.B, args ...string) (peak float64) {
	b.Helper()
	command := exec.Command(need.Imgbuild(b), args...)
	command.Dir = own.dir
	command.Env = append(os.Environ(), "XDG_CACHE_HOME="+own.dir+"/cache", "IMGBUILD_GUEST_DIR="+own.dir+"/guests", "IMGBUILD_CLUSTER=")
	var output strings.Builder
	command.Stdout, command.Stderr = &output, &output
	must(b, command.Start())
	ended := make(chan error)
	go func() { ended <- command.Wait() }()
	for ticks := time.Tick(10 * time.Millisecond); ; {
		select {
		case err := <-ended:
			if err != nil {
				b.Fatalf("%s: %v\n%s", command, err, &output)
			}
			b.Logf("%s\n%s", strings.Join(args, " "), &output)
			return peak
		case <-ticks:
			// The figure from wait(2) would be that of its largest tool.
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", command.Process.Pid))
			if _, rest, found := strings.Cut(string(status), "VmHWM:"); found {
				kilobytes, _ := strconv.ParseFloat(strings.Fields(rest)[0], 64)
				peak = kilobytes * 1024 / 1e6
			}
		}
	}
}

// changeAgent appends to the program, which still runs.
func (own builder) changeAgent(b *testing.B) {
	b.Helper()
	run(b, "truncate", "--size=+1", own.dir+"/guests/imgbuild-firstboot")
}

// inputs is what a peer needs of a lock.
type inputs struct {
	Debian     struct{ System, Kernel []struct{ Name string } }
	Kubernetes struct {
		Programs []struct{ Name, SHA256 string }
	}
	blobs string
}

func (own builder) inputs(b *testing.B) inputs {
	b.Helper()
	own.run(b, "lock", "--lock", "peer.lock")
	in := inputs{blobs: own.downloads + "/blobs"}
	must(b, json.Unmarshal(readFile(b, own.dir+"/peer.lock"), &in))
	return in
}

func (in inputs) packages() (names []string) {
	for _, pkg := range slices.Concat(in.Debian.System, in.Debian.Kernel) {
		names = append(names, pkg.Name)
	}
	return names
}

func (in inputs) install(b *testing.B, root string, programs ...string) {
	b.Helper()
	for _, program := range in.Kubernetes.Programs {
		if slices.Contains(programs, program.Name) {
			run(b, "install", "-D", filepath.Join(in.blobs, program.SHA256), filepath.Join(root, "usr/bin", program.Name))
		}
	}
}
