package blockdev

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"imgbuild/internal/sys/command"
	"imgbuild/internal/sys/fileio"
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
		ours["/dev/"+name], ours[fileio.Text(d.root, "sys/class/block", name, "dev")] = true, true
	}
	mounts, _ := mountinfo.GetMountsFromReader(strings.NewReader(fileio.Text(d.root, "proc/self/mountinfo")), nil) // The kernel's text is well formed.
	for _, mount := range mounts {
		// Btrfs shows a device number of its own, so the source counts too.
		if ours[fmt.Sprintf("%d:%d", mount.Major, mount.Minor)] || ours[mount.Source] {
			use.Mounts = append(use.Mounts, terminal.Words(mount.Mountpoint))
		}
	}
	for line := range strings.Lines(fileio.Text(d.root, "proc/swaps")) {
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

// Probe returns what blkid knows a device by: TYPE, LABEL, PTTYPE and others. The last argument is the device.
func Probe(ctx context.Context, blkid string, args ...string) (map[string]string, error) {
	const foundNothing = 2
	text, err := command.Output(exec.CommandContext(ctx, blkid, append([]string{"--probe", "--output", "export"}, args...)...))
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == foundNothing {
		err = nil
	}
	tags := map[string]string{}
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		tags[key] = strings.ReplaceAll(value, `\ `, " ")
	}
	return tags, err
}
