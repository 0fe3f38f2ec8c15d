package install

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"imgbuild/internal/api/joinfile/detect"
	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/osimage/configarea"
	"imgbuild/internal/sys/blockdev"
	"imgbuild/pkg/nodeconfig"
)

// system is an imgbuild system on a disk.
type system struct {
	role           nodeconfig.Role
	booted, sealed bool
}

func readSystem(disk blockdev.Disk) (found system, ok bool) {
	file, err := os.Open(disk.Partition(bootlayout.ConfigPartition))
	if err != nil {
		return readSealedSystem(disk)
	}
	defer file.Close()
	var info struct{ Image nodeconfig.Image }
	partition, err := configarea.ParsePartition(file)
	if err != nil || json.Unmarshal(partition.Info, &info) != nil || disk.Partition(bootlayout.RootPartition) == "" {
		return found, false
	}
	return system{info.Image.Role, partition.Booted, info.Image.Sealed}, true
}

// loss says what of value would go with it, or "" if nothing would.
func (s system) loss(partitions int, replace bool) string {
	switch {
	case replace:
	case partitions > bootlayout.RootPartition:
		return "an earlier installation with partitions of its own"
	case s.booted:
		return fmt.Sprintf("a %s that has run, and its data", s.role)
	}
	return ""
}

// otherData says what would be lost with the disk, or "" if nothing would.
func otherData(ctx context.Context, disk blockdev.Disk, device string, replace bool) string {
	if found, ok := readSystem(disk); ok {
		return found.loss(len(disk.Partitions), replace)
	}
	found, err := blockdev.Probe(ctx, "blkid", device)
	// The table is written last. With one, it is a whole system whose partitions the kernel has yet to show.
	m, marked := readMarker(device)
	cutShort := marked && (!m.Written || found["PTTYPE"] != "gpt")
	switch {
	case len(disk.Partitions) > 0:
		return fmt.Sprintf("partitions (%d)", len(disk.Partitions))
	case found["TYPE"] != "":
		return "a volume of the type " + found["TYPE"]
	case err != nil:
		return "the marks of several volumes"
	case cutShort || isBlank(device, disk, found["PTTYPE"] != ""):
		return ""
	}
	return "data of no known kind"
}

// isBlank looks at both ends of a disk, where any user of it writes. Flash reads as ones when it is erased.
func isBlank(device string, disk blockdev.Disk, hasTable bool) bool {
	const end = 4 * bootlayout.Mebibyte
	var table int64
	if hasTable {
		const entries = 16 << 10
		table = int64(2*max(disk.SectorSize, bootlayout.SectorSize) + entries)
	}
	file, err := os.Open(device)
	if err != nil {
		return false
	}
	defer file.Close()
	data := make([]byte, end-table)
	for _, offset := range []int64{table, disk.Size - end} {
		if _, err := file.ReadAt(data, offset); err != nil || bytes.Count(data, []byte{0}) < len(data) && bytes.Count(data, []byte{0xff}) < len(data) {
			return false
		}
	}
	return true
}

// isMedium holds for what a machine boots from or is told things by: no selector picks it.
func isMedium(ctx context.Context, disk blockdev.Disk) bool {
	if len(disk.Use().Mounts) > 0 {
		return true
	}
	for _, name := range append([]string{disk.Name}, disk.Partitions...) {
		found, _ := blockdev.Probe(ctx, "blkid", "/dev/"+name) // What blkid cannot tell is other data.
		label, filesystem := strings.ToUpper(found["LABEL"]), found["TYPE"]
		if filesystem == "iso9660" || label == "CONFIG-2" || label == detect.StickLabel || disk.Removable && holdsJoinFile(ctx, "/dev/"+name, filesystem) {
			return true
		}
	}
	return false
}

func holdsJoinFile(ctx context.Context, device, filesystem string) bool {
	options, known := map[string]string{"vfat": "ro", "exfat": "ro", "ext2": "ro", "ext3": "ro,noload", "ext4": "ro,noload"}[filesystem]
	if !known {
		return false
	}
	if Mount(ctx, device, scratchDir, "-t", filesystem, "-o", options) != nil {
		return true // Nobody can say that it does not.
	}
	defer func() { _ = unix.Unmount(scratchDir, 0) }()
	volume := os.DirFS(scratchDir)
	for _, dir := range []string{".", "imgbuild"} {
		entries, _ := fs.ReadDir(volume, dir)
		for _, entry := range entries {
			if !entry.Type().IsRegular() {
				continue
			}
			data, _ := detect.ReadFile(volume, path.Join(dir, entry.Name()))
			if strings.HasPrefix(strings.ToLower(entry.Name()), "node.toml") || detect.IsCredential(data) {
				return true
			}
		}
	}
	return false
}
