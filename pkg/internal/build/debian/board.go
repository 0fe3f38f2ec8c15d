package debian

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/blueprint"
)

// boardFiles has what each board reads from the ESP, as globs in its packages and the kernel's.
var boardFiles = map[string][]string{
	blueprint.RaspberryPi4: {
		"usr/lib/raspi-firmware/start4.elf", "usr/lib/raspi-firmware/fixup4.dat", "usr/lib/u-boot/rpi_arm64/u-boot.bin",
		"usr/lib/linux-image-*/broadcom/bcm2711-rpi-*.dtb",
	},
}

// BoardFirmware returns a folder with the files that a board needs at the top of the ESP.
func (b *Builder) BoardFirmware(ctx context.Context, board string) (string, error) {
	packages := slices.Concat(b.Lock.Debian.Boards, b.Lock.Debian.Kernel)
	return b.unpackStage(ctx, board, "Unpacking the firmware of the "+board, packages, func(ctx context.Context, debs []string, dir string) error {
		all := filepath.Join(dir, "packages")
		own, err := fs.Sub(sources, "files/boards/"+board)
		if err := errors.Join(err, unpack(ctx, debs, all), os.CopyFS(dir, own)); err != nil {
			return err
		}
		for _, pattern := range boardFiles[board] {
			files, _ := fs.Glob(os.DirFS(all), pattern)
			if len(files) == 0 {
				return problem.Errorf("the lock's packages have no %s", pattern).WithRemedy("use a newer imgbuild")
			}
			for _, file := range files {
				if err := os.Rename(filepath.Join(all, file), filepath.Join(dir, path.Base(file))); err != nil {
					return err
				}
			}
		}
		return os.RemoveAll(all)
	})
}
