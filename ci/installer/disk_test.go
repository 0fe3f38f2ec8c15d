//go:build integration

package installer

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/uuid"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/osimage/configarea"
	"imgbuild/internal/sys/blockdev"
	"imgbuild/internal/testutil/testneed"
	"imgbuild/pkg/nodeconfig"
)

// system describes what a test puts on a disk.
type system struct {
	role nodeconfig.Role
	// installation is in the installer's marker. A flashed disk has none.
	installation string
	booted       bool
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// blankDisk returns a loop device on a sparse file.
func blankDisk(t *testing.T, gibibytes int64) blockdev.Disk {
	t.Helper()
	need.Root(t)
	testneed.Programs(t, "losetup", "sfdisk", "partx", "blkid")
	file := filepath.Join(t.TempDir(), "disk")
	check(t, os.WriteFile(file, nil, 0o600))
	check(t, os.Truncate(file, gibibytes<<30))
	device := strings.TrimSpace(need.Output(t, exec.Command("losetup", "--partscan", "--find", "--show", file)))
	t.Cleanup(func() { need.Output(t, exec.Command("losetup", "--detach", device)) })
	return blockdev.Read("/", filepath.Base(device))
}

// diskWith returns a disk with the partitions, the config and the marker that an installation leaves.
func diskWith(t *testing.T, gibibytes int64, s system) blockdev.Disk {
	t.Helper()
	disk, layout := blankDisk(t, gibibytes), bootlayout.ForSystem(0)
	testneed.Must(t, layout.WriteTable(t.Context(), disk.Path(), bootlayout.SectorSize, func(string) string { return uuid.NewString() }, true))
	need.Output(t, exec.Command("partx", "--update", disk.Path()))
	disk = blockdev.Read("/", disk.Name)

	info, err := json.Marshal(struct{ Image nodeconfig.Image }{nodeconfig.Image{Role: s.role}})
	check(t, err)
	config, err := configarea.NewPartition(info)
	check(t, err)
	writeAt(t, disk.Partition(bootlayout.ConfigPartition), 0, config)
	if s.booted {
		check(t, configarea.MarkApplied(disk.Partition(bootlayout.ConfigPartition)))
	}
	if s.installation != "" {
		const markerOffset = 512 << 10
		marker := fmt.Appendf(nil, "imgbuild-install\n"+`{"version":1,"installation":%q,"written":true}`, s.installation)
		writeAt(t, disk.Path(), markerOffset, marker)
	}
	return disk
}

func writeAt(t *testing.T, device string, offset int64, data []byte) {
	t.Helper()
	file, err := os.OpenFile(device, os.O_WRONLY, 0)
	check(t, err)
	defer file.Close()
	_, err = file.WriteAt(data, offset)
	check(t, err)
	check(t, file.Sync())
}
