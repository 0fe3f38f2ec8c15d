//go:build integration && e2e

package upgrade

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/api/release"
	"imgbuild/internal/testutil/testneed"
)

// BenchmarkAgentDelta sets the delta for a change to the agent alone beside the worker's ISO. The
// second agent is compiled without inlining, which moves far more of its code than any usual change.
func BenchmarkAgentDelta(b *testing.B) {
	const most = 3.0
	dir, first, second, guests := need.Cluster(b, endpoint), b.TempDir(), b.TempDir(), filepath.Join(b.TempDir(), "guests")
	need.Run(b, "build", "--role=worker", "--format=iso,ostree", "-o", first)
	need.Output(b, exec.Command("cp", "--recursive", testneed.Built(b, "lib/imgbuild/amd64"), guests))
	compile := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-gcflags=imgbuild/...=-l",
		"-ldflags=-s -w -X main.version=next", "-o", guests+"/", "../../cmd/imgbuild-firstboot")
	compile.Env = append(os.Environ(), "CGO_ENABLED=0")
	need.Output(b, compile)
	b.Setenv("IMGBUILD_GUEST_DIR", guests)
	need.Run(b, "build", "--role=worker", "--format=ostree", "-o", second)
	need.Run(b, "release", "create", first+"/worker.ostree", "--cluster", dir)
	b.ResetTimer()
	need.Run(b, "release", "create", second+"/worker.ostree", "--cluster", dir)
	b.StopTimer()
	index, err := release.Source(filepath.Join(dir, "releases")).Index(b.Context())
	must(b, err)
	iso, err := os.Stat(first + "/worker.iso")
	must(b, err)
	delta := float64(index.Releases[1].Deltas[0].Download)
	percent := 100 * delta / float64(iso.Size())
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(b.Elapsed().Seconds(), "s-to-release")
	b.ReportMetric(delta/1e6, "delta-MB")
	b.ReportMetric(float64(iso.Size())/1e6, "ISO-MB")
	b.ReportMetric(percent, "%-of-ISO")
	if percent > most {
		b.Errorf("the delta is %.2f%% of the ISO, and may be %v%%", percent, most)
	}
}
