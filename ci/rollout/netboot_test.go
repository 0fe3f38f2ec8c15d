//go:build integration && e2e

package rollout

import (
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/qemu"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/kube/kubeclient"
)

const diskSize = 8 << 30

func TestEmptyMachinesInstallFromTheNetworkOnce(t *testing.T) {
	s := newSite(t, fmt.Sprintf("name,role,mac,serial,install_to\ncp,controlplane,%s,,\nbox,,,CZ 21/04,bus=nvme\n", macOf(1)))
	s.lan.StartDHCP(t, testnet.DHCP{Router: true})
	images := buildPXE(t, "controlplane", "worker")
	s.serve(t, images, "--install-to", "any")
	cp := qemu.Start(t, s.lan, qemu.Machine{Netboot: true, MAC: macOf(1).String(), Disk: qemu.Blank(t, diskSize), MemoryMiB: 3072})
	// An emulated control plane needs a core to itself.
	box := qemu.Start(t, s.lan, qemu.Machine{Netboot: true, CPUs: 1, Firmware: qemu.UEFI, Serial: "CZ 21/04", Disk: qemu.Blank(t, diskSize), DiskDevice: qemu.NVMe})

	fingerprint := cp.WaitConsole(t, `the fingerprint of this machine is (\S+)\s`)[1]
	s.waitStage(t, "cp", "waiting")
	s.run(t, 0, "nodes approve --cluster "+s.dir+" "+fingerprint, "as cp")
	box.WaitConsole(t, "waiting: the cluster's API does not answer")
	for _, vm := range []*qemu.VM{cp, box} {
		vm.WaitConsole(t, "installed: restarting")
		t.Logf("installed after %v", vm.Uptime())
		t.Logf("%s is Ready after %v", vm.WaitReady(t), vm.Uptime())
	}
	s.api = kube.Open(t, s.lan, s.dir)
	s.api.Timeout = qemu.Timeout
	before := s.api.WaitNode(t, "box", kube.Ready)
	s.waitStage(t, "cp", "Ready")
	s.waitStage(t, "box", "Ready")

	s.serve(t, images, "--install-to", "any")
	// The worker goes first, while its cluster can say that it is the same node.
	for _, vm := range []*qemu.VM{box, cp} {
		vm.PowerOff()
		vm.PowerOn(t)
		vm.WaitConsole(t, "imgbuild: Starting")
		if console := vm.Console(); strings.Contains(console, "fingerprint") || strings.Contains(console, "first boot") {
			t.Errorf("it starts over:\n%s", console)
		}
		if vm == box {
			s.api.WaitNode(t, "box", kube.RebootedSince(before), kube.Ready)
			wantPhrases(t, vm.Console(), "booting from disk")
			vm.PowerOff()
		}
	}
	if turns := strings.Count(s.said(t), "it has its turn"); turns != 2 {
		t.Errorf("there were %d installations", turns)
	}
	t.Log(s.said(t))
}

// With no other DHCP server. It has a disk, which it must leave alone.
func TestDisklessWorkerByHTTPBoot(t *testing.T) {
	s := newSite(t, fmt.Sprintf("name,mac,address,install_to\nthin,%s,192.168.77.40/24,none\n", macOf(1)))
	s.found(t)
	s.serve(t, buildPXE(t, "worker"), "--install-to", "any", "--dhcp-range", "192.168.77.100-192.168.77.120", "--dhcp-gateway", testnet.Host)
	disk := qemu.Blank(t, diskSize)
	vm := qemu.Start(t, s.lan, qemu.Machine{Netboot: true, Firmware: qemu.UEFIWithHTTPBoot, MAC: macOf(1).String(), Disk: disk, MemoryMiB: 2048})
	vm.WaitConsole(t, "Start HTTP Boot")
	t.Logf("%s is Ready after %v", vm.WaitReady(t), vm.Uptime())
	s.waitStage(t, "thin", "Ready")
	if got := kubeclient.InternalIP(s.api.WaitNode(t, "thin", kube.Ready)); got != "192.168.77.40" {
		t.Errorf("it is at %s", got)
	}
	wantUnwritten(t, disk)
}

func wantUnwritten(t *testing.T, disk string) {
	t.Helper()
	if used := shell(t, `du -k "$1"`, disk); !strings.HasPrefix(used, "0\t") {
		t.Errorf("the disk was written: %s", used)
	}
}

func (s *site) startDnsmasqOfManual(t *testing.T, images, url string) {
	snippet := regexp.MustCompile("(?s)```ini\n(.*?)```").FindSubmatch(readFile(t, "../../docs/reference/netboot.md"))[1]
	s.lan.StartDHCP(t, testnet.DHCP{Router: true, Config: strings.NewReplacer("/srv/images", images, "http://192.168.1.2", url).Replace(string(snippet))})
}

// The firmware loads iPXE once, and iPXE outlasts a failure at each step.
func TestPXEImageBehindDnsmasq(t *testing.T) {
	s := newSite(t, "name\n")
	s.found(t)
	images := filepath.Dir(need.Build(t, "worker", "pxe", "--cluster", s.dir, "--name", "plain"))
	server := newUnreliable(http.FileServer(http.Dir(images)), "vmlinuz", "initrd.img", "config.img")
	s.startDnsmasqOfManual(t, images, s.lan.Serve(t, server))
	disk := qemu.Blank(t, diskSize)
	vm := qemu.Start(t, s.lan, qemu.Machine{Netboot: true, Firmware: qemu.UEFI, Disk: disk, MemoryMiB: 2048})
	t.Logf("%s is Ready after %v", vm.WaitReady(t), vm.Uptime())
	s.api.WaitNode(t, "plain", kube.Ready)
	server.wantEachAskedAgain(t)
	if times := strings.Count(vm.Console(), "iPXE initialising"); times != 1 {
		t.Errorf("iPXE was loaded %d times", times)
	}
	wantUnwritten(t, disk)
}
