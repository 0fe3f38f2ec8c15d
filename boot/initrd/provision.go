package initrd

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"imgbuild/boot/install"
	"imgbuild/internal/osimage/localtime"
	"imgbuild/internal/sys/command"
)

// provision runs Ignition's stages that write to the deployment at /sysroot. It calls
// beforeFiles when all of the config's filesystems are mounted.
func provision(ctx context.Context, ignition ignition, beforeFiles func() error) error {
	if err := install.Mount(ctx, sysroot+sysroot+stateVar, sysroot+"/var", "--bind"); err != nil {
		return err
	}
	if err := ignition.run(ctx, "mount"); err != nil {
		return err
	}
	// /home, /opt and others lead into /var, which starts empty. Its failures are those of
	// single entries, and the same ones are tried again later in the boot.
	_ = command.Run(ctx, "systemd-tmpfiles", "--root", sysroot, "--create", "--boot", "--prefix", "/var")
	if err := beforeFiles(); err != nil {
		return err
	}
	if err := localtime.WithoutDefault(sysroot, func() error { return ignition.run(ctx, "files", "umount") }); err != nil {
		return err
	}
	// Ignition enables units through presets, which systemd would not apply: it has a
	// machine-id file, if an empty one. The OS's own presets leave all other units alone.
	if exists(sysroot + "/etc/systemd/system-preset/20-ignition.preset") {
		if err := command.Run(ctx, "systemctl", "--root", sysroot, "preset-all"); err != nil {
			say("cannot enable every unit of the Ignition config: %v", err)
		}
	}
	return errors.Join(
		keepNetwork(ctx),
		stopNetwork(ctx),
		os.RemoveAll(ignitionDir),
		unix.Unmount(sysroot+"/var", 0),
	)
}
