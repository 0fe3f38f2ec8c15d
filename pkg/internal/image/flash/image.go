// Package flash writes an image to disks and sticks, and makes sure that they hold it.
package flash

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"imgbuild/internal/sys/blockdev"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/image/blockmap"
	"imgbuild/pkg/internal/progress"
)

// maxUnpackedSize is far above any image of imgbuild's.
const maxUnpackedSize = 256 << 30

// Image is what is to be written.
type Image struct {
	file *os.File
	// named is the file as the user named it, which may be a compressed one.
	named fs.FileInfo
	Size  int64
	used  []blockmap.Range
}

// Open reads a file or a device. A compressed one is unpacked whole first, so that damage in it
// shows before any disk is touched.
func Open(ctx context.Context, path string, display *progress.Display) (*Image, error) {
	named, err := os.Stat(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the image %s: %w", path, errors.Unwrap(err))
	}
	if kind := named.Mode().Type(); kind != 0 && kind != fs.ModeDevice {
		return nil, problem.Errorf("%s is not a file", path).WithRemedy("name an ISO or a raw disk")
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the image %s: %w", path, errors.Unwrap(err))
	}
	if unpacker := unpackerFor(file); unpacker != nil {
		packed := file
		defer packed.Close()
		err = display.Step("Unpacking "+path, func() (err error) {
			file, err = unpack(ctx, packed, unpacker)
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	image, err := FromFile(file)
	image.named = named
	return image, err
}

// FromFile takes an open image over.
func FromFile(file *os.File) (*Image, error) {
	size, err := file.Seek(0, io.SeekEnd)
	return &Image{file: file, Size: size, used: blockmap.Used(io.NewSectionReader(file, 0, size))}, err
}

// Path leads to the unpacked image until it is closed.
func (i *Image) Path() string { return fmt.Sprintf("/proc/self/fd/%d", i.file.Fd()) }

// IsQCOW2 holds for a disk that is not raw.
func (i *Image) IsQCOW2() bool {
	magic := make([]byte, 3)
	_, err := i.file.ReadAt(magic, 0)
	return err == nil && string(magic) == "QFI"
}

// Used is how many bytes are written.
func (i *Image) Used() int64 { return blockmap.Total(i.used) }

// Close also frees the unpacked copy.
func (i *Image) Close() { _ = i.file.Close() }

type unpacker func(io.Reader) (io.ReadCloser, error)

func unpackerFor(file *os.File) unpacker {
	magic := make([]byte, 6)
	_, _ = file.ReadAt(magic, 0) // A shorter file is none of these.
	switch start := string(magic); {
	case strings.HasPrefix(start, "\x28\xb5\x2f\xfd"), start[1:4] == "\x2a\x4d\x18": // pzstd starts with a frame to skip.
		return func(r io.Reader) (io.ReadCloser, error) {
			decoder, err := zstd.NewReader(r)
			if err != nil {
				return nil, err
			}
			return decoder.IOReadCloser(), nil
		}
	case strings.HasPrefix(start, "\x1f\x8b"):
		return func(r io.Reader) (io.ReadCloser, error) { return gzip.NewReader(r) }
	case start == "\xfd7zXZ\x00":
		return func(r io.Reader) (io.ReadCloser, error) {
			reader, err := xz.NewReader(r)
			return io.NopCloser(reader), err
		}
	}
	return nil
}

// unpack returns a sparse file that has no name, as the image may hold secrets.
func unpack(ctx context.Context, packed *os.File, open unpacker) (*os.File, error) {
	dir := cmp.Or(os.Getenv("TMPDIR"), "/var/tmp") // /tmp is often in memory.
	file, err := os.CreateTemp(dir, "imgbuild-flash-")
	if err == nil {
		err = os.Remove(file.Name())
	}
	if err != nil {
		return nil, problem.Errorf("%w", err).WithRemedy("set TMPDIR to a folder with room for the unpacked image")
	}
	reader, err := open(bufio.NewReaderSize(packed, 1<<20))
	if err == nil {
		defer reader.Close()
		err = copySparse(ctx, file, reader)
	}
	if err == nil {
		return file, nil
	}
	_ = file.Close()
	if errors.As(err, new(*fs.PathError)) {
		return nil, problem.Errorf("%w", err).WithRemedy("set TMPDIR to a folder with room for the unpacked image")
	}
	return nil, problem.Errorf("it cannot be unpacked (%w)", err).WithRemedy("copy or download it again")
}

func copySparse(ctx context.Context, to *os.File, from io.Reader) error {
	chunk, zeros := make([]byte, 256<<10), make([]byte, 256<<10)
	for size := int64(0); size < maxUnpackedSize; {
		n, err := from.Read(chunk)
		if !bytes.Equal(chunk[:n], zeros[:n]) {
			if _, err := to.WriteAt(chunk[:n], size); err != nil {
				return err
			}
		}
		size += int64(n)
		if errors.Is(err, io.EOF) {
			return to.Truncate(size)
		} else if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
	}
	return fmt.Errorf("it is past the limit of %s", blockdev.Size(maxUnpackedSize))
}
