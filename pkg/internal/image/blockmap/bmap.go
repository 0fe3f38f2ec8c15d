package blockmap

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"runtime"

	"golang.org/x/sync/errgroup"

	"imgbuild/internal/sys/atomicfile"
)

// Suffix is added to the image's name.
const Suffix = ".bmap"

// maxRange lets the cores share the hashing.
const maxRange = 64 << 20

// WriteBeside writes IMAGE.bmap for bmaptool, in its format 2.0 and with the image's mode.
func WriteBeside(ctx context.Context, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	ranges := Split(Used(io.NewSectionReader(file, 0, info.Size())), maxRange)
	lines := make([][]byte, len(ranges))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.NumCPU())
	for i, r := range ranges {
		group.Go(func() error {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			hash := sha256.New()
			_, err := io.CopyBuffer(hash, io.NewSectionReader(file, r.Start, r.Size), make([]byte, 256<<10))
			lines[i] = fmt.Appendf(nil, "    <Range chksum=\"%x\">%d-%d</Range>\n", hash.Sum(nil), r.Start/BlockSize, inBlocks(r.End())-1)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	// The file's own checksum is taken with zeros in its place.
	text := func(sum [sha256.Size]byte) []byte {
		return fmt.Appendf(nil, form, info.Size(), BlockSize, inBlocks(info.Size()), inBlocks(Total(ranges)), sum, bytes.Join(lines, nil))
	}
	return atomicfile.Write(path+Suffix, text(sha256.Sum256(text([sha256.Size]byte{}))), info.Mode().Perm())
}

const form = `<?xml version="1.0" ?>
<bmap version="2.0">
  <ImageSize>%d</ImageSize>
  <BlockSize>%d</BlockSize>
  <BlocksCount>%d</BlocksCount>
  <MappedBlocksCount>%d</MappedBlocksCount>
  <ChecksumType>sha256</ChecksumType>
  <BmapFileChecksum>%x</BmapFileChecksum>
  <BlockMap>
%s  </BlockMap>
</bmap>
`

// Split cuts the ranges into pieces of at most that size.
func Split(ranges []Range, size int64) (pieces []Range) {
	for _, r := range ranges {
		for start := r.Start; start < r.End(); start += size {
			pieces = append(pieces, Range{start, min(size, r.End()-start)})
		}
	}
	return pieces
}
