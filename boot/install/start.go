package install

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"imgbuild/internal/blockdev"
	"imgbuild/internal/bootlayout"
	"imgbuild/internal/bootmenu"
)

// Start runs the disk's own kernel, as its GRUB would. A restart would only lead back to the
// medium that is first in the boot order.
func Start(ctx context.Context, disk blockdev.Disk) error {
	boot := disk.Partition(bootlayout.BootPartition)
	found, err := signatures(ctx, boot)
	if err == nil {
		err = mount(ctx, boot, scratchDir, "-t", "ext4", "-o", "ro")
	}
	if err == nil {
		err = errors.Join(loadKernel(found["UUID"]), unix.Unmount(scratchDir, 0))
	}
	if err == nil {
		err = unix.Reboot(unix.LINUX_REBOOT_CMD_KEXEC)
	}
	return fmt.Errorf("%s is installed and cannot be started from here (%w): take the installer out, or put that disk first in the boot order", disk, err)
}

func loadKernel(bootUUID string) error {
	entries, err := bootmenu.Read(scratchDir + "/loader")
	if err != nil {
		return err
	}
	args := append(entries[0].Args, bootlayout.BootArg+"="+bootUUID)
	if _, err := os.Stat(scratchDir + "/" + bootlayout.FirstBootFlag); err == nil {
		args = append(args, bootlayout.FirstBootArg)
	}
	kernel, err := os.Open(scratchDir + entries[0].Kernel)
	if err != nil {
		return err
	}
	defer kernel.Close()
	initramfs, err := os.Open(scratchDir + entries[0].Initramfs)
	if err != nil {
		return err
	}
	defer initramfs.Close()
	return unix.KexecFileLoad(int(kernel.Fd()), int(initramfs.Fd()), strings.Join(args, " "), 0)
}
