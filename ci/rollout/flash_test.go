//go:build integration

package rollout

import (
	"os/exec"
	"strings"
	"testing"

	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/qemu"
)

func TestFlashWritesOnlyWhatItMay(t *testing.T) {
	const size = 1 << 30
	s := newSite(t, "name,address,install_to\nbox1,192.168.77.31/24,\nbox2,,bus=nvme\nbox3,,\nbox4,,\n")
	iso := need.Build(t, "worker", "iso")
	flash, rows := "flash "+iso+" ", " --yes --next-row --cluster "+s.dir
	goodFile := qemu.Blank(t, size)
	good, other := qemu.Loop(t, goodFile), qemu.Loop(t, qemu.Blank(t, size))

	mounted, point := qemu.Loop(t, qemu.Blank(t, size)), t.TempDir()
	shell(t, `mkfs.ext4 -q "$1"; mount "$1" "$2"`, mounted, point)
	t.Cleanup(func() { shell(t, `umount "$1"`, point) })
	mountedFile := shell(t, `losetup --noheadings --output BACK-FILE "$1"`, mounted)
	s.run(t, 1, flash+mountedFile+" --yes --force", "is mounted at "+point)
	s.run(t, 1, flash+goodFile+" --yes", "is in use by "+good)
	for device, phrase := range map[string]string{
		mounted: "is mounted at " + point, qemu.Loop(t, qemu.Blank(t, 100<<20)): "too small", qemu.Loop(t, qemu.Blank(t, size), "--read-only"): "write-protected",
		qemu.Loop(t, qemu.Blank(t, size), "--sector-size=4096"): "sectors of 4096", iso: "the image itself", good: "named twice", point + "/absent": "no such file",
	} {
		s.run(t, 1, flash+good+" "+device+rows, phrase)
	}
	s.run(t, 2, flash+good, "runs live", good, "1.1 GB", "--yes")
	s.run(t, 2, flash+good+" "+other+" --name one --yes", "for one machine")
	s.run(t, 1, "flash "+other+" "+good+" --yes", "is not an ISO")
	if used := shell(t, `du -k "$1"`, goodFile); !strings.HasPrefix(used, "0\t") {
		t.Fatalf("a refused flash has written: %s", used)
	}

	// Behind this one, the room runs out as if it had been pulled.
	tight := t.TempDir()
	shell(t, `mount -t tmpfs -o size=20M tmpfs "$1"; truncate -s 1G "$1/disk"`, tight)
	t.Cleanup(func() { shell(t, `umount --lazy "$1"`, tight) })
	s.run(t, 1, flash+good+" "+qemu.Loop(t, tight+"/disk")+rows, "box1  verified", "box2  FAILED", "pulled out or is failing")
	s.run(t, 0, "inspect "+good, "box1", "192.168.77.31/24")
	s.run(t, 0, flash+other+rows, `installs without asking (disk selector "bus=nvme")`, "box2  verified")
	s.run(t, 1, flash+good+" "+other+" "+qemu.Blank(t, size)+rows, "2 unused rows")

	s.run(t, 0, flash+good+" --yes")
	need.Output(t, exec.Command("cmp", "--bytes", shell(t, `stat -c %s "$1"`, iso), iso, good))
}
