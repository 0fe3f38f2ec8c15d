//go:build e2e

package bench

import (
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"testing"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/osimage/cpuarch"
)

const osFile = "[[customizations.files]]\npath = \"/usr/share/bench/%d\"\ndata = %q\n"

func BenchmarkBuilds(b *testing.B) {
	own := newBuilder(b)
	peer := newMkosi(b, own.inputs(b))
	var first, second, file, agent, agentISO, butane, nothing, peerFirst, peerAgain samples
	disk := []string{"build", "--role=worker", "--format=raw"}
	iso := []string{"build", "--role=worker", "-o", "iso"}
	for b.Loop() {
		own.forgetBuilds(b)
		first.time(func() { own.run(b, disk...) })
		peerFirst.time(func() { peer.build(b, true) })
		second.time(func() { own.run(b, "build", "--role=controlplane", "--format=raw") })

		text := rand.Text()
		blueprint := write(b, own.dir+"/file.toml", fmt.Sprintf(osFile, 0, text))
		write(b, peer.root+"/srv/mkosi.extra/usr/share/bench/0", text)
		file.time(func() { own.run(b, append(disk, "--blueprint", blueprint)...) })
		peerAgain.time(func() { peer.build(b, false) })

		own.run(b, iso...)
		own.changeAgent(b)
		agent.time(func() { own.run(b, disk...) })
		own.changeAgent(b)
		agentISO.time(func() { own.run(b, iso...) })

		site := write(b, own.dir+"/site.bu", "variant: fcos\nversion: 1.6.0\nstorage: {files: [{path: /etc/bench, contents: {inline: "+text+"}}]}\n")
		butane.time(func() { own.run(b, append(iso, "--butane", site)...) })
		nothing.time(func() { own.run(b, append(iso, "--butane", site)...) })
	}
	const incremental = "mkosi, incremental"
	compare("first disk", "s", first, peerFirst, "mkosi", 0.6)
	compare("disk, after an OS file", "s", file, peerAgain, incremental, 0.25)
	compare("disk, after the agent", "s", agent, peerAgain, incremental, 0.25)
	compare("ISO, after the agent", "s", agentISO, peerAgain, incremental, 0.25)
	compare("ISO, after Butane", "s", butane, peerAgain, incremental, 0.025)
	compare("nothing changed", "s", nothing, peerAgain, incremental, 0.01)
	compare("second role", "s", second, first, "our first disk", 0.4)
	info, err := os.Stat(own.dir + "/iso/worker.iso")
	must(b, err)
	compare("worker ISO", "MB", samples{float64(info.Size()) / 1e6}, samples{230}, "limit", 1)
}

// The peer syncs each copy too, and the two take turns so that the disk treats them alike.
func BenchmarkPersonalize(b *testing.B) {
	const count = 100
	own := newBuilder(b)
	own.run(b, "build", "--role=worker")
	var ours, copying samples
	var peak float64
	for b.Loop() {
		var own100, peer100 samples
		for index := range count {
			own100.time(func() {
				peak = max(peak, own.run(b, "personalize", "out/worker.iso", "-o", "box.iso", "--name", fmt.Sprint("box-", index)))
			})
			peer100.time(func() { run(b, "sh", "-c", `cp "$0/out/worker.iso" "$0/copy.iso" && sync "$0/copy.iso"`, own.dir) })
			run(b, "rm", own.dir+"/box.iso", own.dir+"/copy.iso")
		}
		ours, copying = append(ours, own100.sum()), append(copying, peer100.sum())
	}
	compare("100 personalised ISOs", "s", ours, copying, "cp and sync", 1.3)
	compare("100 personalised ISOs, memory", "MB", samples{peak}, samples{100}, "limit", 1)
}

// smallPackages need nothing that the OS lacks.
var smallPackages = strings.Fields(`bc dc ed file jq tree time lsof lz4 lzop unzip zip bzip2 cpio patch psmisc pv rsync socat strace`)

func BenchmarkTenTimesTheInput(b *testing.B) {
	own := newBuilder(b)
	for _, input := range []struct {
		name  string
		few   int
		entry func(index int) string
	}{
		{"packages", 2, func(index int) string { return fmt.Sprintf("[[packages]]\nname = %q\n", smallPackages[index]) }},
		{"files", 200, func(index int) string { return fmt.Sprintf(osFile, index, strings.Repeat(rand.Text(), 40)) }},
	} {
		var seconds, memory [2]samples
		for size, count := range []int{input.few, 10 * input.few} {
			var text strings.Builder
			for index := range count {
				text.WriteString(input.entry(index))
			}
			source := []string{"--blueprint", write(b, own.dir+"/many.toml", text.String()), "--lock", fmt.Sprint(input.name, count, ".lock")}
			own.run(b, append([]string{"lock"}, source...)...)
			if input.name == "files" {
				own.run(b, "build", "--role=worker", "--format=raw")
			}
			seconds[size].time(func() {
				memory[size] = samples{own.run(b, append([]string{"build", "--role=worker", "--format=raw"}, source...)...)}
			})
		}
		work, peer := fmt.Sprint(10*input.few, " added ", input.name), fmt.Sprint(input.few, " of them")
		compare(work, "s", seconds[1], seconds[0], peer, 10)
		compare(work+", memory", "MB", memory[1], memory[0], peer, 1.5)
	}
}

func BenchmarkARM64Rebuild(b *testing.B) {
	need.ARM64(b)
	rebuild := func(arch string) {
		blueprint := write(b, b.TempDir()+"/file.toml", fmt.Sprintf(osFile, 0, rand.Text()))
		must(b, os.Remove(need.Build(b, "worker", "raw", "--arch="+arch, "--blueprint", blueprint)))
	}
	seconds := map[string]*samples{cpuarch.AMD64: {}, cpuarch.ARM64: {}}
	for _, arch := range cpuarch.Names {
		rebuild(arch)
	}
	for b.Loop() {
		for _, arch := range cpuarch.Names {
			seconds[arch].time(func() { rebuild(arch) })
		}
	}
	compare("arm64 disk, after an OS file", "s", *seconds[cpuarch.ARM64], *seconds[cpuarch.AMD64], "amd64", 1.5)
}
