// Package efiloaders takes Debian's signed UEFI programs from a sandbox's tools tree.
package efiloaders

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/sys/command"
	"imgbuild/internal/sys/fileio"
	"imgbuild/pkg/nodeconfig"
)

// Install fills dir with all that a medium has in bootlayout.LoaderDir.
func Install(ctx context.Context, dir string, image nodeconfig.Image) error {
	arch := cpuarch.Of(image.Arch)
	grub, mokManager := "grub"+arch.EFI+".efi", "mm"+arch.EFI+".efi"
	platform := map[string]string{cpuarch.AMD64: "x86_64", cpuarch.ARM64: "arm64"}[image.Arch]
	install := func(source, name string) error {
		return command.Run(ctx, "install", "-D", "--mode=0644", source+".signed", filepath.Join(dir, name))
	}
	errs := []error{
		install("/usr/lib/shim/shim"+arch.EFI+".efi", bootlayout.ShimFile(image.Arch)),
		install("/usr/lib/grub/"+platform+"-efi-signed/"+grub, grub),
		os.WriteFile(filepath.Join(dir, bootlayout.LoaderDateFile), []byte(image.Created.UTC().Format(time.RFC3339)+"\n"), 0o644),
	}
	// Shim restarts the machine if a request for MokManager is pending, and that is missing. A frozen lock may lack it.
	if source := "/usr/lib/shim/" + mokManager; fileio.Exists(source + ".signed") {
		errs = append(errs, install(source, mokManager))
	}
	return errors.Join(errs...)
}
