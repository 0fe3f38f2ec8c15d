//go:build integration && e2e

package daytwo

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"imgbuild/ci/internal/need"
)

// BenchmarkSites has 90 directories that lead to one real cluster, and ten whose packets are lost.
// The peer is a process for each site, all started at once.
func BenchmarkSites(b *testing.B) {
	const sites, dead = 100, 10
	s := newSite(b, "name\n")
	s.start(b, "cp", "w1", "w2")
	s.await(b, "cluster status --json", `"problems": \[\]`)
	var dirs []string
	for i := range sites {
		dir := filepath.Join(b.TempDir(), "site")
		if address := fmt.Sprint("192.168.77.", 30+i/dead); i%dead == 0 {
			dir = need.Cluster(b, address)
			s.ip(b, "neighbour add "+address+" lladdr 02:00:00:00:00:01")
		} else {
			must(b, os.CopyFS(dir, os.DirFS(s.dir)))
		}
		dirs = append(dirs, dir)
	}
	status := func(dirs ...string) *exec.Cmd {
		return s.lan.Command(b.Context(), need.Imgbuild(b), append([]string{"cluster", "status", "--json"}, dirs...)...)
	}

	var memory int64
	for b.Loop() {
		command := status(dirs...)
		output, _ := command.Output() // It fails for the dead ones.
		var result struct{ Sites []struct{ State string } }
		must(b, json.Unmarshal(output, &result))
		states := map[string]int{}
		for _, site := range result.Sites {
			states[site.State]++
		}
		if states["ok"] != sites-dead || states["unreachable"] != dead {
			b.Fatalf("the states are %v:\n%.3000s", states, output)
		}
		memory = max(memory, command.ProcessState.SysUsage().(*syscall.Rusage).Maxrss<<10)
	}
	own := b.Elapsed().Seconds() / float64(b.N)

	start := time.Now()
	var peers sync.WaitGroup
	for _, dir := range dirs {
		peers.Go(func() { _ = status("--cluster", dir).Run() })
	}
	peers.Wait()
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(own, "s")
	b.ReportMetric(own/time.Since(start).Seconds(), "x-peer")
	b.ReportMetric(float64(memory)/1e6, "peak-MB")
}
