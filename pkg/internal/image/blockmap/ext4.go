package blockmap

import (
	"encoding/binary"
	"io"
)

// The parts of ext4's superblock that say where its bitmaps are, by their offsets.
const (
	superblockAt = 1024

	blocksLow      = 0x04
	logBlockSize   = 0x18
	blocksPerGroup = 0x20
	inodesPerGroup = 0x28
	magicAndState  = 0x38
	inodeSize      = 0x58
	compatible     = 0x5c
	incompatible   = 0x60
	readCompatible = 0x64
	reservedGDT    = 0xce
	descriptorSize = 0xfe
	blocksHigh     = 0x150

	cleanExt4 = 0x0001_ef53
	// These move what is read here, or mean that the journal has more to say.
	sparseSuper2  = 0x200
	recoverOrMeta = 0x4 | 0x10
	bigAlloc      = 0x200

	sixtyFourBits = 0x80
	sparseSuper   = 0x1
	groupBlocks   = BlockSize * 8
	maxBlocks     = 1 << 28

	// unwrittenBitmap is the flag of a group that holds nothing but tables.
	unwrittenBitmap = 0x2
)

var le = binary.LittleEndian

// freeInExt4 returns nothing for a filesystem that it is not sure of.
func freeInExt4(volume *io.SectionReader) (free []Range) {
	used := readBitmaps(volume)
	for block, inUse := range used {
		switch offset := int64(block) * BlockSize; {
		case inUse:
		case len(free) > 0 && free[len(free)-1].End() == offset:
			free[len(free)-1].Size += BlockSize
		default:
			free = append(free, Range{offset, BlockSize})
		}
	}
	return free
}

func readBitmaps(volume *io.SectionReader) []bool {
	super := make([]byte, 1024)
	if _, err := volume.ReadAt(super, superblockAt); err != nil {
		return nil
	}
	word := func(at int) int64 { return int64(le.Uint32(super[at:])) }
	half := func(at int) int64 { return int64(le.Uint16(super[at:])) }
	blocks, descriptor := word(blocksLow), int64(32)
	if word(incompatible)&sixtyFourBits != 0 {
		descriptor = half(descriptorSize)
	}
	if word(magicAndState) != cleanExt4 || 1024<<word(logBlockSize) != BlockSize || word(blocksPerGroup) != groupBlocks ||
		word(compatible)&sparseSuper2 != 0 || word(incompatible)&recoverOrMeta != 0 || word(readCompatible)&(bigAlloc|sparseSuper) != sparseSuper ||
		word(blocksHigh) != 0 || blocks > min(maxBlocks, volume.Size()/BlockSize) || descriptor < 32 || descriptor > 1024 || word(inodesPerGroup) > groupBlocks {
		return nil
	}
	groups := (blocks + groupBlocks - 1) / groupBlocks
	table := make([]byte, groups*descriptor)
	if _, err := volume.ReadAt(table, BlockSize); err != nil {
		return nil
	}
	used, bitmap := make([]bool, blocks), make([]byte, BlockSize)
	mark := func(first, count int64) {
		for block := first; block < min(first+count, blocks); block++ {
			used[block] = true
		}
	}
	for group := range groups {
		entry, first := table[group*descriptor:], group*groupBlocks
		bitmapAt := int64(le.Uint32(entry))
		mark(bitmapAt, 1)
		mark(int64(le.Uint32(entry[4:])), 1)
		mark(int64(le.Uint32(entry[8:])), inBlocks(word(inodesPerGroup)*half(inodeSize)))
		if hasBackup(group) {
			mark(first, 1+inBlocks(int64(len(table)))+half(reservedGDT))
		}
		if le.Uint16(entry[0x12:])&unwrittenBitmap != 0 {
			continue
		}
		if _, err := volume.ReadAt(bitmap, bitmapAt*BlockSize); err != nil {
			return nil
		}
		for i := range min(groupBlocks, blocks-first) {
			used[first+i] = used[first+i] || bitmap[i/8]>>(i%8)&1 != 0
		}
	}
	return used
}

func inBlocks(bytes int64) int64 { return (bytes + BlockSize - 1) / BlockSize }

// hasBackup holds for the groups that start with a superblock: 0, and the powers of 3, 5 and 7.
func hasBackup(group int64) bool {
	for _, base := range []int64{3, 5, 7} {
		for power := int64(1); power <= group; power *= base {
			if power == group {
				return true
			}
		}
	}
	return group == 0
}
