package media

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/osimage/bootmenu"
	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/sys/command"
	"imgbuild/pkg/internal/build/sandbox"
	"imgbuild/pkg/internal/build/sysroot"
	"imgbuild/pkg/internal/image"
)

const (
	isoKernel    = "/images/vmlinuz"
	isoInitramfs = "/images/initrd.img"
	isoBIOSImage = "/boot/grub/bios.img"
	isoESPSize   = 6 * mebibyte
)

// writeISO writes a hybrid ISO: El Torito entries for a drive, and a partition table for
// a stick, each for UEFI and on x86 also for BIOS.
func writeISO(ctx context.Context, in input) error {
	system := in.System
	const (
		dir = sandbox.WorkDir + "/iso"
		esp = sandbox.WorkDir + "/esp.img"
	)
	rootImage := image.LiveRootPath(system.Commit)
	if err := errors.Join(sysroot.Unpack(ctx, systemDir, rootDir), os.MkdirAll(filepath.Dir(dir+rootImage), 0o755)); err != nil {
		return err
	}
	kernel, kernelErr := hollowOut(ctx, sysroot.KernelFile, isoKernel)
	initramfs, initramfsErr := hollowOut(ctx, sysroot.InitramfsFile, isoInitramfs)
	live, err := writeRootImage(ctx, dir+rootImage, in)
	if err := errors.Join(kernelErr, initramfsErr, err); err != nil {
		return err
	}
	live.Hollow = []bootlayout.HollowFile{kernel, initramfs}
	menu := bootmenu.Render([]bootmenu.Entry{{Title: system.Title, Kernel: isoKernel, Initramfs: isoInitramfs, Args: system.KernelArgs}})
	grubConfig, grubErr := config(struct{ RootImage, EmbedArea, Menu string }{rootImage, image.ISOAreaPath, menu}, "console.cfg", "iso.cfg.tmpl")
	espConfig, espErr := config(rootImage, "iso-esp.cfg.tmpl")
	espDir, stageErr := stageESP(ctx, "iso-esp", in.Image, espConfig)
	errs := []error{
		grubErr, espErr, stageErr,
		makeESP(ctx, espDir, esp, isoESPSize),
		writeFile(dir+"/boot/grub/grub.cfg", grubConfig),
		writeLiveInitramfs(ctx, dir+isoInitramfs, in, live),
	}
	bios := cpuarch.Of(in.Image.Arch).BIOS
	if bios {
		errs = append(errs, makeBIOSImage(ctx, "i386-pc-eltorito", "/boot/grub", dir+isoBIOSImage))
	}
	for path, data := range in.ISOFiles {
		errs = append(errs, writeFile(dir+path, data))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	// Started from a drive, GRUB looks for its config in the ISO and not in the ESP.
	return makeISO(ctx, dir, esp, bios, "/EFI="+espDir+"/EFI", isoKernel+"="+systemDir+"/"+sysroot.KernelFile)
}

// makeISO writes the content of dir, and further files as TARGET=SOURCE.
func makeISO(ctx context.Context, dir, esp string, bios bool, more ...string) error {
	args := []string{"-as", "mkisofs", "-quiet", "-output", output, "-volid", "IMGBUILD", "-rational-rock", "-joliet",
		// SOURCE_DATE_EPOCH dates the volume, but not its files.
		"--set_all_file_dates", "@" + os.Getenv("SOURCE_DATE_EPOCH"),
		"-partition_offset", "16", "-append_partition", "2", "0xef", esp, "-appended_part_as_gpt"}
	if bios {
		args = append(args, "--grub2-mbr", biosGRUBDir+"/boot_hybrid.img", "--mbr-force-bootable",
			"-eltorito-boot", isoBIOSImage, "-no-emul-boot", "-boot-load-size", "4", "-boot-info-table", "--grub2-boot-info", "-eltorito-alt-boot")
	}
	args = append(args, "-e", "--interval:appended_partition_2:all::", "-no-emul-boot", "-graft-points", dir)
	return command.Run(ctx, "xorriso", append(args, more...)...)
}
