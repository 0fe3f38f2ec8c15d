//go:build integration && e2e

package rollout

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/qemu"
	"imgbuild/internal/api/netbootapi"
	"imgbuild/internal/testutil/testneed"
)

// inTurn runs each piece of work that many times, one after the other, and returns the median seconds of each.
func inTurn(rounds int, work ...func()) (medians []float64) {
	times := make([][]float64, len(work))
	for range rounds {
		for i, run := range work {
			start := time.Now()
			run()
			times[i] = append(times[i], time.Since(start).Seconds())
		}
	}
	for _, taken := range times {
		medians = append(medians, slices.Sorted(slices.Values(taken))[rounds/2])
	}
	return medians
}

func BenchmarkFlash(b *testing.B) {
	raw, disk := need.Build(b, "worker", "raw"), qemu.Loop(b, qemu.Blank(b, diskSize))
	dd := func() { shell(b, `dd if="$1" of="$2" bs=4M conv=fsync status=none`, raw, disk) }
	dd() // Neither pays for the blocks of the file behind the device.
	seconds := inTurn(3, dd, func() { need.Run(b, "flash", "--yes", "--no-verify", raw, disk) }, func() { need.Run(b, "flash", "--yes", raw, disk) })
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(seconds[0], "dd-s")
	b.ReportMetric(seconds[1], "flash-s")
	b.ReportMetric(seconds[2], "verified-s")
	b.ReportMetric(seconds[1]/seconds[0], "x-dd")
}

const nginxConfig = `user root; daemon off; worker_processes auto; pid %[1]s/pid; error_log stderr;
events { worker_connections 2048; }
http {
	access_log off; sendfile on; tcp_nopush on;
	client_body_temp_path %[1]s; proxy_temp_path %[1]s; fastcgi_temp_path %[1]s; uwsgi_temp_path %[1]s; scgi_temp_path %[1]s;
	server { listen %[2]s:8080 backlog=4096; root %[3]s; }
}`

func BenchmarkServe(b *testing.B) {
	const machines = 500
	testneed.Programs(b, "nginx")
	inventory := "name,mac\n"
	for i := range machines {
		inventory += fmt.Sprintf("box%d,%s\n", i, macOf(i))
	}
	s, images := newSite(b, inventory), buildPXE(b, "worker")
	s.found(b)
	s.serve(b, images, "--install-to", "any", "--concurrency", fmt.Sprint(machines), "--wave", fmt.Sprint(machines))
	s.waitStatus(b, "the API", func(status fleetStatus) bool { return status.APIError == "" })
	rack, client := newRack(b, s.lan), clientIn(s.lan.Namespace)
	atOnce := func(work func(i int) error) {
		var group errgroup.Group
		for i := range machines {
			group.Go(func() error { return work(i) })
		}
		must(b, group.Wait())
	}

	var folder atomic.Value
	whole := inTurn(1, func() {
		atOnce(func(i int) error {
			m := rack.machine(i)
			err := m.firmware()
			_, scriptErr := m.script()
			_, kernelErr := fetch(client, m.folder+"vmlinuz", 0)
			_, initramfsErr := fetch(client, m.folder+"initrd.img", 0)
			said, claimErr := m.claim()
			_, rootErr := fetch(client, m.folder+"root.squashfs", 16<<20)
			folder.Store(m.folder)
			if said != "" {
				return errors.New(said)
			}
			return errors.Join(err, scriptErr, kernelErr, initramfsErr, claimErr, rootErr, m.report(netbootapi.Done, ""))
		})
	})
	if stages := s.status(b).Stages; stages["joining"] != machines {
		b.Fatalf("the machines are %v", stages)
	}

	dir := b.TempDir()
	must(b, os.WriteFile(dir+"/config", fmt.Appendf(nil, nginxConfig, dir, serverAddress, filepath.Join(images, "worker.pxe")), 0o644))
	// In a PID namespace, its workers end with it.
	nginx := s.operator.Command(b.Context(), "unshare", "--pid", "--fork", "--kill-child", "nginx", "-e", "stderr", "-c", dir+"/config")
	nginx.Stderr = b.Output()
	must(b, nginx.Start())
	b.Cleanup(func() { _ = nginx.Wait() })
	const peer = "http://" + serverAddress + ":8080/"
	var size int64
	need.Eventually(b, timeout, "nginx", func() (err error) { size, err = fetch(client, peer+"vmlinuz", 0); return err })
	from := func(folder string) func() {
		return func() {
			atOnce(func(int) error { _, err := fetch(client, folder+"vmlinuz", 0); return err })
		}
	}
	seconds := inTurn(11, from(peer), from(folder.Load().(string)))

	peak, _ := strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(readFile(b,
		fmt.Sprintf("/proc/%d/status", s.server.Process.Pid)))[1]), 64)
	peak *= 1024e-6
	if peak > 150 {
		b.Errorf("it took %.0f MB", peak)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(whole[0], "rollout-s")
	b.ReportMetric(peak, "peak-MB")
	b.ReportMetric(float64(size*machines)/seconds[0]/1e6, "nginx-MB/s")
	b.ReportMetric(float64(size*machines)/seconds[1]/1e6, "serve-MB/s")
	b.ReportMetric(seconds[0]/seconds[1], "x-nginx")
}
