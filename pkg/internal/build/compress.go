package build

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/klauspost/compress/zstd"

	"imgbuild/internal/sys/atomicfile"
	"imgbuild/pkg/internal/image/checksums"
)

const compressedSuffix = ".zst"

// compress writes a zstd copy beside an image, with its mode.
func compress(ctx context.Context, path string) error {
	image, err := os.Open(path)
	if err != nil {
		return err
	}
	defer image.Close()
	info, err := image.Stat()
	if err != nil {
		return err
	}
	compressor, err := zstd.NewWriter(nil)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = image.Close() })()
	return atomicfile.Fill(path+compressedSuffix, info.Mode().Perm(), func(out *os.File) error {
		compressor.ResetContentSize(out, info.Size())
		_, err := io.Copy(compressor, image)
		return errors.Join(err, compressor.Close())
	})
}

// removeStaleCopy removes the zstd copy of an image that has been replaced, as it has the old config
// and secrets. One that the checksums do not list is the user's.
func removeStaleCopy(image string) error {
	if !checksums.Lists(image, image+compressedSuffix) {
		return nil
	}
	return os.RemoveAll(image + compressedSuffix)
}
