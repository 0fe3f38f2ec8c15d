package image

import (
	"context"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// copyStep is how much is copied between looks at the context.
const copyStep = 16 << 20

// copyFile fills the empty dst from src: by sharing blocks where the filesystem can, and
// otherwise inside the kernel, keeping holes.
func copyFile(ctx context.Context, dst, src *os.File) error {
	if unix.IoctlFileClone(int(dst.Fd()), int(src.Fd())) == nil {
		return nil
	}
	size, err := src.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	if err := dst.Truncate(size); err != nil {
		return err
	}
	for offset := int64(0); offset < size; {
		if err := ctx.Err(); err != nil {
			return err
		}
		data := nextData(src, offset, size)
		data.length = min(data.length, copyStep)
		if err := copyExtent(dst, src, data); err != nil {
			return err
		}
		offset = data.offset + data.length
	}
	return nil
}

// nextData returns the first run from offset on that is not a hole.
func nextData(file *os.File, offset, size int64) extent {
	start, err := file.Seek(offset, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return extent{size, 0}
	}
	if err == nil {
		if end, err := file.Seek(start, unix.SEEK_HOLE); err == nil && end > start {
			return extent{start, end - start}
		}
	}
	return extent{offset, size - offset} // this filesystem does not tell
}

func copyExtent(dst, src *os.File, at extent) error {
	for _, file := range []*os.File{dst, src} {
		if _, err := file.Seek(at.offset, io.SeekStart); err != nil {
			return err
		}
	}
	// Between two files, io.CopyN is copy_file_range.
	if _, err := io.CopyN(dst, src, at.length); err != nil {
		return err
	}
	// A hint: the disk starts writing now, which shortens the final sync.
	_ = unix.SyncFileRange(int(dst.Fd()), at.offset, at.length, unix.SYNC_FILE_RANGE_WRITE)
	return nil
}
