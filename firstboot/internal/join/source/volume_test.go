package source

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/internal/testutil/testneed"
	"imgbuild/pkg/nodeconfig"
)

const token = nodetest.Token

type files = map[string]string

// watched is a Watcher with the notices that it gave.
type watched struct {
	*Watcher
	notices sync.Map
}

func watch(t *testing.T, m *nodetest.Machine, options Options) *watched {
	w := &watched{}
	options.Root = m.Root
	if options.Run == nil {
		options.Run = m.Run
	}
	options.Notice = func(source string, err error) {
		if err == nil {
			w.notices.Delete(source)
		} else {
			w.notices.Store(source, err.Error())
		}
	}
	w.Watcher = Watch(nodetest.Context(t), options)
	t.Cleanup(w.Close)
	<-w.Scanned()
	return w
}

func (w *watched) sources() []string {
	var sources []string
	for _, offer := range w.Offers() {
		sources = append(sources, offer.Source)
	}
	return sources
}

func (w *watched) said() string {
	var text string
	for source, notice := range w.notices.Range {
		text += fmt.Sprintln(source, notice)
	}
	return text
}

func (w *watched) await(t *testing.T, sources ...string) {
	t.Helper()
	nodetest.Eventually(t, fmt.Sprint(sources), func() bool { return slices.Equal(w.sources(), sources) })
}

func (w *watched) awaitNotice(t *testing.T, text string) {
	t.Helper()
	nodetest.Eventually(t, text, func() bool { return strings.Contains(w.said(), text) })
}

func TestRemovableVolumesAreMountedReadOnlyAndOnce(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		m := nodetest.NewMachine(t)
		holding := func(fsType string) nodetest.Volume {
			return nodetest.Volume{Type: fsType, Files: files{"token": token}}
		}
		m.Plug("sda", "pci", map[string]nodetest.Volume{"sda1": holding("ext4")})
		m.Plug("sdb", "usb", map[string]nodetest.Volume{"sdb": holding("exfat")})
		m.Plug("sdc", "usb", map[string]nodetest.Volume{"sdc1": holding("ntfs"), "sdc2": holding("ext4")})
		m.Plug("sr0", "pci", map[string]nodetest.Volume{"sr0": holding("iso9660")})
		m.Plug("mmcblk0", "mmc", map[string]nodetest.Volume{"mmcblk0p1": holding("vfat")})
		m.Write("sys/class/block/mmcblk0/device/type", "SD\n")
		w := watch(t, m, Options{})
		m.PlugStick("sdd", files{"token": token})
		w.await(t, "/dev/mmcblk0p1:token", "/dev/sdb:token", "/dev/sdc2:token", "/dev/sdd1:token", "/dev/sr0:token")
		w.awaitNotice(t, "/dev/sdc1 ntfs is not read")
		for _, args := range m.Mounts() {
			line := strings.Join(args, " ")
			if !strings.Contains(line, "-o ro,nosuid,nodev,noexec") || strings.Contains(line, "ext4") && !strings.Contains(line, "noload") {
				t.Errorf("mount %s", line)
			}
		}
		if len(m.Mounts()) != 5 || m.Has(mountPoint+"/token") {
			t.Errorf("mounts: %v; still mounted: %t", m.Mounts(), m.Has(mountPoint+"/token"))
		}
	})
}

func TestBootedDiskIsNeverMounted(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		m := nodetest.NewMachine(t)
		stick := nodetest.Volume{Type: "vfat", Files: files{"token": token}}
		installed := m.Plug("sda", "usb", map[string]nodetest.Volume{"sda1": stick, "sda2": stick})
		m.Plug("sdb", "usb", map[string]nodetest.Volume{"sdb1": stick, "sdb2": {}})
		m.Link(nodeconfig.ConfigPartitionPath, "dev/sdb2")
		live := m.Plug("sdc", "usb", map[string]nodetest.Volume{"sdc": stick, "sdc1": stick, "sdc2": stick})
		byHand := m.Plug("sdd", "usb", map[string]nodetest.Volume{"sdd1": stick})
		m.Write("run/imgbuild/medium/imgbuild/token", token)
		m.Write("mnt/my stick/token", token)
		m.Write("proc/self/mountinfo", "1 0 "+installed["sda2"]+" /ostree/deploy / rw - ext4 /dev/sda2 rw\n"+
			"2 1 "+live["sdc1"]+" / /run/imgbuild/medium ro shared:1 - iso9660 /dev/sdc1 ro\n"+
			"3 1 "+byHand["sdd1"]+` / /mnt/my\040stick rw - vfat /dev/sdd1 rw`+"\n")
		w := watch(t, m, Options{})
		if got := w.sources(); !slices.Equal(got, []string{"/dev/sdc1:imgbuild/token", "/dev/sdd1:token"}) || len(m.Mounts()) > 0 {
			t.Errorf("offers: %v; mounts: %v", got, m.Mounts())
		}
	})
}

func TestStickIsCorrectedAndPluggedInAgain(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		m := nodetest.NewMachine(t)
		w := watch(t, m, Options{})
		m.PlugStick("sdb", files{"holiday.jpg": "\xff\xd8\x00"})
		w.awaitNotice(t, "holds no credential")
		m.Unplug("sdb")
		nodetest.Eventually(t, "the notice go with the stick", func() bool { return w.said() == "" })
		m.PlugStick("sdb", files{"kubeconfig": "oops"})
		w.awaitNotice(t, "/dev/sdb1:kubeconfig this is not a kubeconfig")
		m.PlugStick("sdb", files{"token.txt": token}) // too quickly for the gap to be seen
		w.await(t, "/dev/sdb1:token.txt")
		nodetest.Eventually(t, "no notice", func() bool { return w.said() == "" })
		m.Unplug("sdb")
		m.PlugStick("sdc", files{"token": token})
		w.await(t, "/dev/sdb1:token.txt", "/dev/sdc1:token")
	})
}

func TestFailedMountIsTriedAgain(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		m := nodetest.NewMachine(t)
		m.PlugStick("sdb", files{"token": token})
		failures := 2
		w := watch(t, m, Options{Run: func(ctx context.Context, program string, args ...string) (string, error) {
			if program == "mount" && failures > 0 {
				failures--
				return "", errors.New("device busy")
			}
			return m.Run(ctx, program, args...)
		}})
		w.await(t, "/dev/sdb1:token")
	})
}

func searchFiles(t *testing.T, content files) []finding {
	m := nodetest.NewMachine(t)
	for name, text := range content {
		m.Write(name, text)
	}
	findings, err := searchVolume(m.Root, true)
	testneed.Must(t, err)
	return findings
}

func TestCredentialIsFoundUnderAnyName(t *testing.T) {
	kubeconfig := nodetest.Kubeconfig("https://192.0.2.1:6443", nodetest.NewAuthority(t).PEM, token)
	noise := files{"._kubeconfig": "\x00\x05", "kubeconfig.bak": kubeconfig, "README.txt": "Run kubeadm join on each node.",
		"config.txt": "arm_64bit=1", "other/kubeconfig": kubeconfig, "big.iso": strings.Repeat("x", 300<<10)}
	for _, name := range []string{"kubeconfig", "KubeConfig.TXT", "bootstrap.kubeconfig.txt", "bootstrap-kubelet.conf", "config",
		"join.sh", "IMGBUILD/cluster.yml", "imgbuild/kubeconfig.json", "bootstra.kub", "New Text Document.txt"} {
		content := maps.Clone(noise)
		content[name] = kubeconfig
		if got := searchFiles(t, content); len(got) != 1 || got[0].path != name || got[0].offer == nil {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestLinksAndPipesOnAStickAreNotFollowed(t *testing.T) {
	m := nodetest.NewMachine(t)
	m.Write("outside", token)
	m.Link("stick/kubeconfig", "outside")
	testneed.Must(t, os.Symlink("../outside", m.Path("stick/token")))
	testneed.Must(t, syscall.Mkfifo(m.Path("stick/join.txt"), 0o600))
	findings, err := searchVolume(m.Path("stick"), true)
	if err != nil || len(findings) != 3 || slices.ContainsFunc(findings, func(f finding) bool { return f.fault == nil }) {
		t.Errorf("got %+v, %v", findings, err)
	}
}
