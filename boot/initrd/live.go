package initrd

import (
	"context"
	"errors"
	"os"

	"imgbuild/boot/install"
	"imgbuild/pkg/nodeconfig"
)

const (
	// liveConfig is unpacked by the kernel: the boot loader loads the embed area as an initramfs.
	liveConfig = "/config.ign"

	imageDir  = runDir + "/image"
	memoryDir = runDir + "/memory"

	configURLArg = "ignition.config.url"
)

// rootImage is where a live boot gets its system from.
type rootImage interface {
	// path brings the image within reach. With verified set, its digest has been checked.
	path(ctx context.Context, embedded []byte, verified bool) (string, error)
	// ignition returns the path of that program.
	ignition(ctx context.Context, args cmdline) (string, error)
}

// bootLive runs or installs a live medium, as its configs and the kernel's arguments say.
func bootLive(ctx context.Context, args cmdline, root rootImage, embedded []byte) error {
	// Without Ignition, an installed machine starts even while what its config refers to is away.
	_, hasURL := args.value(configURLArg)
	if wanted, err := wantedInstall(args, embedded); err != nil {
		return err
	} else if wanted.To != "" && !hasURL {
		return installFromMedium(ctx, args, root, wanted, embedded, embedded)
	}
	program, err := root.ignition(ctx, args)
	if err != nil {
		return err
	}
	ignition, err := fetchConfig(ctx, args, program, embedded)
	if err != nil {
		return err
	}
	merged, err := os.ReadFile(fetchedConfig)
	if err != nil {
		return err
	}
	switch wanted, err := wantedInstall(args, merged); {
	case err != nil:
		return err
	case wanted.To == "":
		return runLive(ctx, ignition, root, embedded)
	case hasURL:
		return installFromMedium(ctx, args, root, wanted, embedded, merged)
	default: // The platform gives its config again at the disk's first boot.
		return installFromMedium(ctx, args, root, wanted, embedded, embedded)
	}
}

// runLive runs the root image under a layer of memory. Every live boot is a first boot.
func runLive(ctx context.Context, ignition ignition, root rootImage, embedded []byte) error {
	image, err := root.path(ctx, embedded, false)
	if err != nil {
		return err
	}
	if err := os.WriteFile(nodeconfig.LiveMarkerPath, nil, 0o644); err != nil {
		return err
	}
	if err := ignition.run(ctx, "kargs", "disks"); err != nil {
		return err
	}
	if err := mountLiveRoot(ctx, image); err != nil {
		return err
	}
	if err := enterDeployment(ctx); err != nil {
		return err
	}
	return provision(ctx, ignition, func() error { return nil })
}

func mountImage(ctx context.Context, image string) error {
	if exists(imageDir + "/ostree") {
		return nil
	}
	return install.Mount(ctx, image, imageDir, "-t", "squashfs", "-o", "ro,loop")
}

func mountLiveRoot(ctx context.Context, image string) error {
	if err := mountImage(ctx, image); err != nil {
		return err
	}
	if err := install.Mount(ctx, "tmpfs", memoryDir, "-t", "tmpfs", "-o", "mode=0755"); err != nil {
		return err
	}
	upper, work := memoryDir+"/upper", memoryDir+"/work"
	if err := errors.Join(os.Mkdir(upper, 0o755), os.Mkdir(work, 0o755)); err != nil {
		return err
	}
	if err := install.Mount(ctx, "overlay", sysroot, "-t", "overlay", "-o", "lowerdir="+imageDir+",upperdir="+upper+",workdir="+work); err != nil {
		return err
	}
	// containerd stacks overlays in /var, which therefore cannot be on one.
	return install.Mount(ctx, "tmpfs", sysroot+stateVar, "-t", "tmpfs", "-o", "mode=0755")
}
