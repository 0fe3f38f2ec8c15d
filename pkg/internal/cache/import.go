package cache

import (
	"archive/tar"
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"

	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/filesum"
	"imgbuild/internal/text/problem"
)

const (
	zstdMagic     = "\x28\xb5\x2f\xfd"
	maxZstdWindow = 128 << 20
	// maxIndexSize is the size of some 200,000 blobs.
	maxIndexSize = 16 << 20
)

// Import adds the blobs of an export. It takes none until it has verified them all.
func (c *Cache) Import(ctx context.Context, path string) (Usage, error) {
	archive, err := openExport(path)
	if err != nil {
		return Usage{}, err
	}
	defer archive.close()
	dir, remove, err := c.Scratch()
	if err != nil {
		return Usage{}, err
	}
	defer remove()
	if err := archive.unpack(ctx, dir); err != nil {
		if _, ofDisk := errors.AsType[*fs.PathError](err); ofDisk || ctx.Err() != nil {
			return Usage{}, err
		}
		return Usage{}, problem.Errorf("%s is damaged (%w), and nothing was imported", path, err).WithRemedy("copy or export it again")
	}
	if err := syncTree(dir); err != nil {
		return Usage{}, err
	}
	for digest := range archive.Blobs {
		// A running build may have the present one open.
		if _, ok := c.Blob(digest); !ok {
			if err := os.Rename(filepath.Join(dir, digest), c.path(blobsDir, digest)); err != nil {
				return Usage{}, err
			}
		}
	}
	return archive.usage(), atomicfile.Sync(c.path(blobsDir))
}

// export is an export file whose index has been read.
type export struct {
	index
	files *tar.Reader
	close func()
}

// IsExport holds for a file that Export has written.
func IsExport(path string) bool {
	archive, err := openExport(path)
	if err == nil {
		archive.close()
	}
	return err == nil
}

// openExport also takes one that has been decompressed on its way.
func openExport(path string) (export, error) {
	file, err := os.Open(path)
	if err != nil {
		return export{}, problem.Errorf("cannot read %s (%w)", path, errors.Unwrap(err)).WithRemedy("check the path and its permissions")
	}
	stream := bufio.NewReader(file)
	archive := export{files: tar.NewReader(stream), close: func() { _ = file.Close() }}
	if magic, _ := stream.Peek(len(zstdMagic)); string(magic) == zstdMagic {
		plain, err := zstd.NewReader(stream, zstd.WithDecoderMaxWindow(maxZstdWindow))
		if err != nil {
			archive.close()
			return export{}, err
		}
		archive = export{files: tar.NewReader(plain), close: func() { plain.Close(); _ = file.Close() }}
	}
	header, err := archive.files.Next()
	if err == nil {
		err = json.NewDecoder(io.LimitReader(archive.files, maxIndexSize)).Decode(&archive.index)
	}
	switch {
	case archive.Version > indexVersion:
		err = problem.Errorf("%s has format version %d, and this release reads up to %d", path, archive.Version, indexVersion).
			WithRemedy("use the imgbuild release that wrote it")
	case err != nil || header.Name != indexName || archive.Version < 1:
		err = problem.Errorf("%s is no export of a cache, or its start is damaged", path).WithRemedy("name a file that 'imgbuild cache export' wrote")
	}
	if err != nil {
		archive.close()
	}
	return archive, err
}

// unpack makes no file but those whose name is the digest of their content.
func (e export) unpack(ctx context.Context, dir string) error {
	awaited := maps.Clone(e.Blobs)
	for {
		header, err := e.files.Next()
		if errors.Is(err, io.EOF) && len(awaited) > 0 {
			return fmt.Errorf("it ends with %d of its files to come", len(awaited))
		} else if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		digest, isBlob := strings.CutPrefix(header.Name, blobsDir+"/")
		size, listed := awaited[digest]
		if !isBlob || !listed || !sha256Pattern.MatchString(digest) || header.Typeflag != tar.TypeReg || header.Size != size {
			return fmt.Errorf("its entry %.100q is not a file that its index lists", header.Name)
		}
		if err := stageBlob(ctx, e.files, dir, digest); err != nil {
			return err
		}
		delete(awaited, digest)
	}
}

func stageBlob(ctx context.Context, content io.Reader, dir, digest string) error {
	file, err := os.OpenFile(filepath.Join(dir, digest), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	got, err := filesum.Of(ctx, io.TeeReader(content, file))
	if err == nil && got != digest {
		err = &MismatchError{Got: got, Want: digest}
	}
	return errors.Join(err, file.Chmod(0o444), file.Close(), os.Chtimes(file.Name(), time.Now(), sealed))
}
