package install

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/internal/sys/blockdev"
	"imgbuild/internal/testutil/testneed"
)

func TestOnlyABlankDiskOrOurOwnHalfWorkIsFree(t *testing.T) {
	testneed.Programs(t, "sfdisk")
	const size = 32 << 20
	for steps, want := range map[string]string{
		"": "", "ones": "", "table": "", "marker scribble": "",
		"scribble": "no known kind", "tail": "no known kind", "table scribble": "no known kind", "ext4": "ext4",
		"table marker scribble": "no known kind",
		"marker ext4":           "ext4", // Somebody has used the disk since.
	} {
		disk, err := os.Create(filepath.Join(t.TempDir(), "disk"))
		if err == nil {
			err = disk.Truncate(size)
		}
		for _, step := range strings.Fields(steps) {
			if err != nil {
				break
			}
			switch step {
			case "ones":
				_, err = disk.Write(bytes.Repeat([]byte{0xff}, size))
			case "scribble":
				_, err = disk.WriteAt([]byte("rows"), 1<<20)
			case "tail":
				_, err = disk.WriteAt([]byte("rows"), size-4096)
			case "marker":
				err = writeMarker(disk, "1f", true)
			case "table":
				err = exec.Command("sh", "-c", `echo 'label: gpt' | sfdisk -q --no-tell-kernel "$0"`, disk.Name()).Run()
			case "ext4":
				err = exec.Command("mkfs.ext4", "-qF", disk.Name()).Run()
				if err == nil && strings.HasPrefix(steps, "marker") {
					err = writeMarker(disk, "1f", true)
				}
			}
		}
		if err != nil {
			t.Fatal(steps, err)
		}
		got := otherData(t.Context(), blockdev.Disk{Size: size}, disk.Name(), true)
		if (got == "") != (want == "") || !strings.Contains(got, want) {
			t.Errorf("after %q the disk holds %q, want %q", steps, got, want)
		}
		_ = disk.Close()
	}
}

func TestASystemThatHasRunIsData(t *testing.T) {
	worker, founded, unused := system{role: "worker", booted: true}, system{role: "controlplane", booted: true}, system{role: "controlplane"}
	if lost := unused.loss(5, false) + worker.loss(5, true) + founded.loss(6, true); lost != "" {
		t.Errorf("it spares %s", lost)
	}
	if worker.loss(5, false) == "" || founded.loss(5, false) == "" || unused.loss(6, false) == "" {
		t.Error("it would erase a node's volumes, a cluster's data or a user's partition")
	}
}
