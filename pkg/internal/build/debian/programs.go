package debian

import (
	"debug/elf"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cavaliergopher/cpio"
	"github.com/klauspost/compress/zstd"

	"imgbuild/internal/sys/fileio"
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
	if err := fileio.CopyTo(out, filepath.Join(sandbox.InputDir, "initramfs", initramfsFile)); err != nil {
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
	return fileio.CopyTo(archive, filepath.Join(sandbox.InputDir, input))
}

// librariesOf follows the dynamic links of a program below root. It returns the libraries
// that root has, by their path in an image, and the names of those that it lacks.
func librariesOf(root, program string, arch architecture) (found map[string]string, absent []string, err error) {
	found = map[string]string{}
	seen := map[string]bool{}
	queue, err := importedLibraries(filepath.Join(root, program))
	for ; err == nil && len(queue) > 0; queue = queue[1:] {
		name := queue[0]
		if seen[name] {
			continue
		}
		seen[name] = true
		path := filepath.Join(arch.libraryDir, name)
		more, openErr := importedLibraries(filepath.Join(root, path))
		if errors.Is(openErr, fs.ErrNotExist) {
			absent = append(absent, name)
			continue
		}
		found[path], queue, err = filepath.Join(root, path), append(queue, more...), openErr
	}
	return found, absent, err
}

func importedLibraries(path string) ([]string, error) {
	file, err := elf.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return file.ImportedLibraries()
}
