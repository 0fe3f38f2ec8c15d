package cache

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"os"
	"slices"

	"github.com/klauspost/compress/zstd"

	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/filesum"
	"imgbuild/internal/text/problem"
)

// An export is a zstd-compressed tar of the index and then blobs/SHA256. It holds no built
// stage: the other side could not verify one.
const (
	indexName    = "imgbuild-cache.json"
	indexVersion = 1
)

// index tells an export that is whole from one that was cut between two files.
type index struct {
	Version int `json:"version"`
	// Blobs are their sizes, by SHA-256.
	Blobs map[string]int64 `json:"blobs"`
}

func (i index) usage() Usage {
	usage := Usage{Kind: blobsDir, Items: len(i.Blobs)}
	for _, size := range i.Blobs {
		usage.Bytes += size
	}
	return usage
}

// Blobs returns the digests of all that are sound.
func (c *Cache) Blobs() (digests []string, err error) {
	files, err := os.ReadDir(c.path(blobsDir))
	for _, file := range files {
		if _, ok := c.Blob(file.Name()); ok {
			digests = append(digests, file.Name())
		}
	}
	return digests, err
}

// Export writes blobs to a file. The same blobs give the same bytes.
func (c *Cache) Export(ctx context.Context, digests []string, path string) (Usage, error) {
	listed := index{Version: indexVersion, Blobs: map[string]int64{}}
	for _, digest := range digests {
		info, err := os.Stat(c.path(blobsDir, digest))
		if err != nil {
			return Usage{}, err
		}
		listed.Blobs[digest] = info.Size()
	}
	// A container image may be a private one.
	return listed.usage(), atomicfile.Fill(atomicfile.Follow(path), 0o600, func(out *os.File) error {
		compressor, err := zstd.NewWriter(out)
		if err != nil {
			return err
		}
		return errors.Join(c.writeExport(ctx, tar.NewWriter(compressor), listed), compressor.Close())
	})
}

func (c *Cache) writeExport(ctx context.Context, archive *tar.Writer, listed index) error {
	text, err := json.Marshal(listed)
	if err == nil {
		err = archive.WriteHeader(&tar.Header{Name: indexName, Mode: 0o644, Size: int64(len(text)), ModTime: sealed})
	}
	if err == nil {
		_, err = archive.Write(text)
	}
	for _, digest := range slices.Sorted(maps.Keys(listed.Blobs)) {
		if err == nil {
			err = archive.WriteHeader(&tar.Header{Name: blobsDir + "/" + digest, Mode: 0o444, Size: listed.Blobs[digest], ModTime: sealed})
		}
		if err == nil {
			err = c.copyBlob(ctx, archive, digest)
		}
	}
	if err != nil {
		return err
	}
	return archive.Close()
}

// copyBlob verifies once more: damage is better found on the side that has a network.
func (c *Cache) copyBlob(ctx context.Context, to io.Writer, digest string) error {
	file, err := os.Open(c.path(blobsDir, digest))
	if err != nil {
		return err
	}
	defer file.Close()
	got, err := filesum.Of(ctx, io.TeeReader(file, to))
	if err == nil && got != digest {
		return problem.Errorf("%s is damaged", file.Name()).WithRemedy("remove it, and run 'imgbuild lock' to fetch it again")
	}
	return err
}
