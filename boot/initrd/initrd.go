// Package initrd is what the initramfs does: it finds the medium that was booted, runs
// Ignition on a first boot, and leaves the ostree deployment at /sysroot. A live medium may
// install itself instead.
package initrd

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/osimage/netconf"
	"imgbuild/internal/sys/command"
	"imgbuild/internal/text/problem"
)

const (
	sysroot = "/sysroot"
	// stateVar is the /var that deployments share, relative to the root filesystem.
	stateVar = "/ostree/deploy/" + bootlayout.StateRoot + "/var"
	// runDir outlives the initramfs.
	runDir = "/run/imgbuild"

	// readingTime is how long a failure stays on the screen before the unit reboots.
	readingTime = 30 * time.Second
)

// MountRoot makes /sysroot ready to switch to.
func MountRoot(ctx context.Context) error {
	err := mountRoot(ctx)
	if err == nil {
		settle(ctx)
		if err := netconf.RankCards(sysroot); err != nil {
			say("the network cards' routes may have equal metrics: %v", err)
		}
	} else {
		say("boot failed, restarting in %v: %v", readingTime, err)
		time.Sleep(readingTime)
	}
	return err
}

func mountRoot(ctx context.Context) error {
	args, err := readCmdline()
	if err != nil {
		return err
	}
	if image := sealedImage(); image != nil {
		return bootSealed(ctx, args, image)
	}
	embedded, err := os.ReadFile(liveConfig)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if server, served := args.value(bootlayout.ServerArg); served {
		return bootServed(ctx, args, server)
	}
	if from, remote := args.value(bootlayout.FromArg); remote {
		return bootLive(ctx, args, &remoteRoot{from: from}, embedded)
	}
	if file, local := args.value(bootlayout.LiveArg); local {
		if err := waitFor(ctx, "the medium that holds "+file, func() bool { return mountMediumWith(ctx, file) }); err != nil {
			return err
		}
		return bootLive(ctx, args, localRoot(mediumDir+file), embedded)
	}
	if uuid, installed := args.value(bootlayout.BootArg); installed {
		return bootDisk(ctx, args, uuid)
	}
	return problem.New("the kernel command line names no medium", "boot through the image's own GRUB menu")
}

// enterDeployment turns the root filesystem at /sysroot into the deployment that the
// kernel command line names, with /usr read-only.
func enterDeployment(ctx context.Context) error {
	return command.Run(ctx, "/usr/lib/ostree/ostree-prepare-root", sysroot)
}

// waitFor polls until found, and says what it waits for if that takes long. The
// initramfs's own time limit reboots a machine on which it never ends.
func waitFor(ctx context.Context, what string, found func() bool) error {
	timeout := time.After(20 * time.Second)
	for !found() {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-timeout:
			say("waiting for %s", what)
		case <-time.After(200 * time.Millisecond):
		}
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func restart() error {
	unix.Sync()
	return unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
}
