package initrd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"imgbuild/boot/firmware"
	"imgbuild/boot/install"
	"imgbuild/boot/luks"
	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/osimage/bootmenu"
	"imgbuild/internal/sys/command"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
)

// sealedDisk is an unlocked disk. Its /boot is a folder of the root.
type sealedDisk struct {
	disk
	volume *luks.Volume
}

func bootSealedDisk(ctx context.Context, args cmdline, image *bootlayout.Sealed) error {
	found, err := findDisk(ctx, "PARTUUID", firmware.BootedESP(), bootlayout.ESPPartition, bootlayout.RootPartition)
	if err != nil {
		return err
	}
	d := sealedDisk{disk: found}
	if isNew(found) {
		d.volume, err = encrypt(ctx, found, image)
	} else {
		d.volume, err = unlock(ctx, found.device(bootlayout.RootPartition))
	}
	if err != nil {
		return err
	}
	if err := saveSealedState(image, d.volume.RecoveryCode); err != nil {
		return err
	}
	if err := errors.Join(removeSeed(ctx, found), checkFilesystem(ctx, luks.Path)); err != nil {
		return err
	}
	if err := d.mount(ctx); err != nil {
		return err
	}
	if args, err = withDeployment(args, image.Commit); err != nil {
		return err
	}
	var ignition ignition
	firstBoot := exists(filepath.Join(bootDir, bootlayout.FirstBootFlag))
	if firstBoot {
		if ignition, err = prepareFirstBoot(ctx, args, found, d); err != nil {
			return err
		}
	}
	if err := d.grow(ctx); err != nil {
		return err
	}
	if err := enterDeploymentOf(ctx, args); err != nil {
		return err
	}
	if firstBoot {
		if err := finishFirstBoot(ctx, ignition); err != nil {
			return err
		}
	}
	decryptAhead()
	return errors.Join(fileio.Remove(filepath.Join(bootDir, install.ConfigFile)), unix.Unmount(bootDir, 0))
}

// unlock asks the TPM, and then a person.
func unlock(ctx context.Context, device string) (*luks.Volume, error) {
	volume, err := luks.Read(ctx, device)
	if err != nil {
		return nil, standStill(ctx, err)
	}
	refusal := volume.UnlockWithTPM(ctx)
	if err := luks.LeavePhase(); err != nil || refusal == nil {
		return volume, err
	}
	fmt.Println(refusal) // For the journal.
	if firmware.IsOnTrial() {
		return nil, errors.New("the TPM does not unlock the disk for the new release")
	}
	return volume, recoverVolume(ctx, volume)
}

func (d sealedDisk) mount(ctx context.Context) error {
	if err := install.Mount(ctx, luks.Path, sysroot, "-t", "ext4"); err != nil {
		return err
	}
	return install.Mount(ctx, sysroot+"/boot", bootDir, "--bind")
}

func (sealedDisk) readConfig() ([]byte, error) {
	return os.ReadFile(filepath.Join(bootDir, install.ConfigFile))
}

func (sealedDisk) copyIgnition(ctx context.Context, args cmdline) error {
	return command.Run(ctx, "cp", programIn(sysroot, args), bootlayout.IgnitionInInitramfs)
}

func (d sealedDisk) release(ctx context.Context) error {
	if err := errors.Join(unix.Unmount(bootDir, 0), unix.Unmount(sysroot, 0)); err != nil {
		return fmt.Errorf("cannot unmount the root: %w", err)
	}
	return d.volume.Close(ctx)
}

func (d sealedDisk) resume(ctx context.Context) error {
	if err := d.volume.Reopen(ctx); err != nil {
		return err
	}
	return d.mount(ctx)
}

// grow fails only if the root is lost on the way. One that cannot grow still boots.
func (d sealedDisk) grow(ctx context.Context) error {
	if d.canGrow() {
		if err := d.release(ctx); err != nil {
			return err
		}
		if err := d.growRootPartition(ctx); err != nil {
			say("cannot grow the root partition: %v", err)
		}
		if err := d.resume(ctx); err != nil {
			return err
		}
	}
	growFilesystem(ctx, luks.Path)
	return nil
}

// withDeployment names the deployment of a commit in the arguments. The signed ones cannot, because ostree changes
// that path at each upgrade.
func withDeployment(args cmdline, commit string) (cmdline, error) {
	entries, err := bootmenu.Read(bootDir + "/loader")
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		link, _ := cmdline(entry.Args).value("ostree")
		if target, _ := os.Readlink(sysroot + link); strings.HasPrefix(filepath.Base(target), commit+".") {
			return append(slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return strings.HasPrefix(arg, "ostree=") }), "ostree="+link), nil
		}
	}
	return nil, problem.Errorf("the disk has no deployment of commit %.12s", commit).WithRemedy("if this lasts, install the machine again")
}

// enterDeploymentOf is enterDeployment with other arguments than the kernel's, which is all that ostree reads.
func enterDeploymentOf(ctx context.Context, args cmdline) error {
	const own, kernels = "/imgbuild-cmdline", "/proc/cmdline"
	if err := os.WriteFile(own, []byte(strings.Join(args, " ")+"\n"), 0o644); err != nil {
		return err
	}
	if err := unix.Mount(own, kernels, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("mount %s: %w", kernels, err)
	}
	return errors.Join(enterDeployment(ctx), unix.Unmount(kernels, 0))
}
