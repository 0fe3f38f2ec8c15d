package initrd

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"imgbuild/internal/command"
	"imgbuild/pkg/nodeconfig"
)

const (
	// liveConfig is unpacked by the kernel: GRUB loads the ISO's embed area as an initramfs.
	liveConfig = "/config.ign"

	mediumDir = runDir + "/medium"
	imageDir  = runDir + "/image"
	memoryDir = runDir + "/memory"
)

// bootLive runs the root image of a live medium under a layer of memory. Every live boot
// is a first boot.
func bootLive(ctx context.Context, args cmdline, image string) error {
	err := waitFor(ctx, "the medium that holds "+image, func() bool { return mountMediumWith(ctx, image) })
	if err != nil {
		return err
	}
	if err := os.WriteFile(nodeconfig.LiveMarkerPath, nil, 0o644); err != nil {
		return err
	}
	embedded, err := os.ReadFile(liveConfig)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	ignition, err := fetchConfig(ctx, args, embedded)
	if err != nil {
		return err
	}
	if err := ignition.run(ctx, "kargs", "disks"); err != nil {
		return err
	}
	if err := mountLiveRoot(ctx, filepath.Join(mediumDir, image)); err != nil {
		return err
	}
	if err := enterDeployment(ctx); err != nil {
		return err
	}
	return provision(ctx, ignition, func() error { return nil })
}

// mountMediumWith mounts the volume that holds file, if one is there. It tries only
// filesystems that a read-only mount cannot change.
func mountMediumWith(ctx context.Context, file string) bool {
	for _, filesystem := range []string{"iso9660", "vfat", "exfat"} {
		for _, device := range findVolumes(ctx, "TYPE="+filesystem) {
			if mount(ctx, device, mediumDir, "-t", filesystem, "-o", "ro") != nil {
				continue
			}
			if exists(filepath.Join(mediumDir, file)) {
				return true
			}
			_ = unix.Unmount(mediumDir, 0)
		}
	}
	return false
}

// findVolumes returns the devices that have a blkid tag, such as "LABEL=config-2".
func findVolumes(ctx context.Context, tag string) []string {
	// blkid fails when there is none.
	devices, _ := command.Output(exec.CommandContext(ctx, "blkid", "--cache-file", "/dev/null", "--output", "device", "--match-token", tag))
	return strings.Fields(devices)
}

func mountLiveRoot(ctx context.Context, image string) error {
	if err := mount(ctx, image, imageDir, "-t", "squashfs", "-o", "ro,loop"); err != nil {
		return err
	}
	if err := mount(ctx, "tmpfs", memoryDir, "-t", "tmpfs", "-o", "mode=0755"); err != nil {
		return err
	}
	upper, work := memoryDir+"/upper", memoryDir+"/work"
	if err := errors.Join(os.Mkdir(upper, 0o755), os.Mkdir(work, 0o755)); err != nil {
		return err
	}
	if err := mount(ctx, "overlay", sysroot, "-t", "overlay", "-o", "lowerdir="+imageDir+",upperdir="+upper+",workdir="+work); err != nil {
		return err
	}
	// containerd stacks overlays in /var, which therefore cannot be on one.
	return mount(ctx, "tmpfs", sysroot+stateVar, "-t", "tmpfs", "-o", "mode=0755")
}
