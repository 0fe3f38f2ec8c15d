package debian

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/build/sandbox"
)

// Tools returns the tree that sandboxes take their programs and boot loaders from.
func (b *Builder) Tools(ctx context.Context) (string, error) {
	return b.unpackStage(ctx, "tools", "Unpacking the build tools", toolsOn(b.Lock), b.fillTools)
}

// SigningTools is Tools with the programs that sign a boot image.
func (b *Builder) SigningTools(ctx context.Context) (string, error) {
	return b.unpackStage(ctx, "tools", "Unpacking the signing tools", slices.Concat(b.Lock.Debian.Tools, b.Lock.Debian.Signing), b.fillTools)
}

func (b *Builder) fillTools(ctx context.Context, debs []string, dir string) error {
	if err := unpack(ctx, debs, dir); err != nil {
		return err
	}
	// The little that the tools need of what their packages' scripts would do.
	return errors.Join(
		removeOtherEmulators(dir, b.Lock.Arch),
		os.Symlink("mawk", filepath.Join(dir, "usr/bin/awk")),
		os.WriteFile(filepath.Join(dir, "etc/passwd"), []byte("root:x:0:0::/tmp:/bin/sh\n"), 0o644),
		os.WriteFile(filepath.Join(dir, "etc/group"), []byte("root:x:0:\n"), 0o644),
	)
}

// CrossTools pins the tools for a host of the other architecture.
func (a *Archive) CrossTools(ctx context.Context) ([]lock.Package, error) {
	host := a.other()
	host.mutex.Lock()
	defer host.mutex.Unlock()
	if err := host.open(ctx); err != nil {
		return nil, err
	}
	tools, err := host.list(ctx, "install", toolPackages)
	if err != nil {
		return nil, err
	}
	emulator, err := host.listAlone(ctx, []string{emulatorPackage}, nil)
	return append(tools, emulator...), err
}

// toolsOn returns the packages of the tools tree on this host.
func toolsOn(pinned lock.Lock) []lock.Package {
	if pinned.Arch == cpuarch.Host {
		return pinned.Debian.Tools
	}
	return slices.Concat(pinned.Debian.CrossTools, BootLoaders(pinned))
}

// removeOtherEmulators frees 400 MB.
func removeOtherEmulators(dir, arch string) error {
	programs, _ := filepath.Glob(dir + "/usr/bin/qemu-*")
	var errs []error
	for _, program := range programs {
		if program != dir+sandbox.Emulator(arch) && filepath.Base(program) != "qemu-img" {
			errs = append(errs, os.Remove(program))
		}
	}
	return errors.Join(errs...)
}
