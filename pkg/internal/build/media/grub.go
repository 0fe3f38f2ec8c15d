package media

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"text/template"

	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/sys/command"
	"imgbuild/pkg/internal/build/efiloaders"
	"imgbuild/pkg/internal/build/sandbox"
	"imgbuild/pkg/nodeconfig"
)

// biosGRUBDir is in the tools tree.
const biosGRUBDir = "/usr/lib/grub/i386-pc"

// biosModules are all that the configs use. As with the signed GRUB, none is loaded later.
var biosModules = []string{
	"biosdisk", "part_gpt", "part_msdos", "ext2", "fat", "iso9660", "normal", "configfile", "linux", "test", "regexp",
	"probe", "loadenv", "search", "serial", "terminal", "echo", "reboot", "ls",
}

// makeBIOSImage writes a GRUB for BIOS that reads grub.cfg from prefix. more are further arguments of grub-mkimage.
func makeBIOSImage(ctx context.Context, format, prefix, path string, more ...string) error {
	return command.Run(ctx, "grub-mkimage", slices.Concat([]string{
		"--directory", biosGRUBDir, "--format", format, "--prefix", prefix, "--output", path}, more, biosModules)...)
}

// config joins the named files of this package, as templates on data.
func config[T any](data T, names ...string) ([]byte, error) {
	var text bytes.Buffer
	for _, name := range names {
		if err := template.Must(template.ParseFS(sources, "files/"+name)).Execute(&text, data); err != nil {
			return nil, err
		}
	}
	return text.Bytes(), nil
}

// stageESP returns a folder with the content of an EFI system partition.
func stageESP(ctx context.Context, name string, image nodeconfig.Image, grubConfig []byte) (string, error) {
	dir := sandbox.WorkDir + "/" + name
	return dir, errors.Join(
		efiloaders.Install(ctx, dir+"/"+bootlayout.LoaderDir, image),
		// The signed GRUB's prefix is fixed.
		writeFile(dir+"/EFI/debian/grub.cfg", grubConfig),
	)
}

// makeESP writes a FAT filesystem that holds the content of dir.
func makeESP(ctx context.Context, dir, path string, size int64) error {
	err := command.Run(ctx, "mkfs.fat", "--invariant", "-n", "EFI-SYSTEM", "-C", path, strconv.FormatInt(size/1024, 10))
	if err != nil {
		return err
	}
	tops, _ := filepath.Glob(dir + "/*")
	return command.Run(ctx, "mcopy", slices.Concat([]string{"-s", "-Q", "-i", path}, tops, []string{"::"})...)
}

func writeFile(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o644)
}
