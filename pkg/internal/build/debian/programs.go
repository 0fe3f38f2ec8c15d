package debian

import (
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/cavaliergopher/cpio"
	"github.com/klauspost/compress/zstd"

	"imgbuild/pkg/internal/build/sandbox"
)

// addInitramfs puts dracut's archive beside the kernel, followed by one that holds
// imgbuild-boot. The kernel unpacks both.
func addInitramfs() (err error) {
	version, err := kernelVersion()
	if err != nil {
		return err
	}
	out, err := os.Create(filepath.Join(tree, "usr/lib/modules", version, initramfsFile))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.Close()) }()
	if err := copyInput(out, "initramfs/"+initramfsFile); err != nil {
		return err
	}
	compressor, err := zstd.NewWriter(out, zstd.WithEncoderLevel(zstd.SpeedBetterCompression))
	if err != nil {
		return err
	}
	archive := cpio.NewWriter(compressor)
	return errors.Join(
		addProgram(archive, "boot", "usr/bin/imgbuild-boot"),
		archive.Close(),
		compressor.Close(),
	)
}

func addProgram(archive *cpio.Writer, input, name string) error {
	info, err := os.Stat(filepath.Join(sandbox.InputDir, input))
	if err != nil {
		return err
	}
	if err := archive.WriteHeader(&cpio.Header{Name: name, Mode: cpio.TypeReg | 0o755, Size: info.Size()}); err != nil {
		return err
	}
	return copyInput(archive, input)
}

func copyInput(to io.Writer, input string) error {
	file, err := os.Open(filepath.Join(sandbox.InputDir, input))
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(to, file)
	return err
}
