package blockdev

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"imgbuild/internal/text/terminal"
)

// Use is what the running system does with a disk.
type Use struct {
	// Mounts are the folders at which it, or a device that is made of it, is mounted.
	Mounts []string
	Swap   bool
	// Holders are the devices that are made of it, such as a RAID or a logical volume.
	Holders []string
}

// Use looks at the disk, its partitions and all that is stacked on them.
func (d Disk) Use() Use {
	var use Use
	names := append([]string{d.Name}, d.Partitions...)
	for i := 0; i < len(names); i++ {
		holders, _ := os.ReadDir(filepath.Join(d.root, "sys/class/block", names[i], "holders"))
		for _, holder := range holders {
			if !slices.Contains(names, holder.Name()) {
				names, use.Holders = append(names, holder.Name()), append(use.Holders, holder.Name())
			}
		}
	}
	ours := map[string]bool{}
	for _, name := range names {
		ours["/dev/"+name], ours[text(d.root, "sys/class/block", name, "dev")] = true, true
	}
	for line := range strings.Lines(text(d.root, "proc/self/mountinfo")) {
		before, after, _ := strings.Cut(line, " - ")
		// Btrfs shows a device number of its own, so the source counts too.
		if mount, source := strings.Fields(before), strings.Fields(after); len(mount) > 4 && len(source) > 1 && (ours[mount[2]] || ours[source[1]]) {
			point, err := strconv.Unquote(`"` + mount[4] + `"`) // The kernel writes a space as \040.
			if err != nil {
				point = mount[4]
			}
			use.Mounts = append(use.Mounts, terminal.Words(point))
		}
	}
	for line := range strings.Lines(text(d.root, "proc/swaps")) {
		device, _, _ := strings.Cut(line, " ")
		use.Swap = use.Swap || ours[device]
	}
	return use
}

// System reports whether the machine runs from the disk.
func (u Use) System() bool {
	return slices.ContainsFunc(u.Mounts, func(point string) bool {
		return slices.Contains([]string{"/", "/usr", "/var", "/home", "/boot", "/boot/efi", "/efi", "/sysroot"}, point)
	})
}
