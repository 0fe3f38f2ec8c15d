// Package blockmap finds the blocks of a disk image that are in use.
//
// It asks the filesystems and not the image's holes: a hole may stand for zeros that a FAT or
// a journal counts on, and a copy of the image may have lost its holes.
package blockmap

import (
	"io"
	"slices"

	"imgbuild/pkg/internal/image"
)

// BlockSize is the unit of the map. Only the last range of an image may end inside a block.
const BlockSize = 4096

// Range is a run of bytes.
type Range struct{ Start, Size int64 }

// End is the offset after the range.
func (r Range) End() int64 { return r.Start + r.Size }

// Used returns all of an image but what its ext4 filesystems have free, in order.
func Used(disk *io.SectionReader) []Range {
	var free []Range
	partitions, _ := image.Partitions(disk) // Without a table, all is in use.
	for _, p := range partitions {
		if p.Start%BlockSize == 0 {
			for _, r := range freeInExt4(io.NewSectionReader(disk, p.Start, p.Size)) {
				free = append(free, Range{p.Start + r.Start, r.Size})
			}
		}
	}
	slices.SortFunc(free, func(a, b Range) int { return int(a.Start/BlockSize - b.Start/BlockSize) })
	var used []Range
	var offset int64
	for _, r := range append(free, Range{disk.Size(), 0}) {
		if r.Start > offset {
			used = append(used, Range{offset, r.Start - offset})
		}
		offset = max(offset, r.End())
	}
	return used
}

// Total adds the sizes up.
func Total(ranges []Range) (size int64) {
	for _, r := range ranges {
		size += r.Size
	}
	return size
}
