package stick

import (
	"encoding/binary"
	"io"
	"io/fs"
	"os"

	"github.com/diskfs/go-diskfs/backend/file"
	"github.com/diskfs/go-diskfs/filesystem/fat16"
	"github.com/diskfs/go-diskfs/filesystem/fat32"
	"github.com/diskfs/go-diskfs/partition/mbr"
)

// maxTableSize is the size of a terabyte's FAT.
const maxTableSize = 128 << 20

// findFAT looks in the first partition, and then in the whole.
func findFAT(disk *os.File) (fs.FS, bool) {
	storage := file.New(disk, true)
	size, _ := disk.Seek(0, io.SeekEnd) // Stat has none for a device.
	starts := []int64{0}
	if table, err := mbr.Read(storage, sectorSize, sectorSize); err == nil && len(table.Partitions) > 0 {
		starts = []int64{int64(table.Partitions[0].Start) * sectorSize, 0}
	}
	for _, start := range starts {
		if !chainsEnd(io.NewSectionReader(disk, start, size-start)) {
			continue
		}
		if volume, err := fat32.Read(storage, size-start, start, sectorSize); err == nil {
			return volume, true
		}
		if volume, err := fat16.Read(storage, size-start, start, sectorSize); err == nil {
			return volume, true
		}
	}
	return nil, false
}

// chainsEnd is false for a FAT with a loop, which the library would follow until memory runs out.
func chainsEnd(volume io.ReaderAt) bool {
	boot, order := make([]byte, sectorSize), binary.LittleEndian
	if _, err := volume.ReadAt(boot, 0); err != nil {
		return false
	}
	const reservedAt, sectors16At, sectors32At = 14, 22, 36
	sectors, width := int64(order.Uint16(boot[sectors16At:])), 2
	if sectors == 0 {
		sectors, width = int64(order.Uint32(boot[sectors32At:])), 4
	}
	table := make([]byte, min(sectors*sectorSize, maxTableSize))
	if _, err := volume.ReadAt(table, int64(order.Uint16(boot[reservedAt:]))*sectorSize); err != nil || len(table) == maxTableSize {
		return false
	}
	next := func(cluster uint32) uint32 {
		if width == 2 {
			return uint32(order.Uint16(table[2*cluster:]))
		}
		return order.Uint32(table[4*cluster:]) & 0x0fffffff
	}
	count := uint32(len(table) / width)
	if width == 2 {
		count = min(count, 0xfff7) // The rest are marks.
	}
	reachedFrom := make([]uint32, count)
	for first := uint32(2); first < count; first++ {
		at := first
		for ; at >= 2 && at < count && reachedFrom[at] == 0; at = next(at) {
			reachedFrom[at] = first
		}
		if at >= 2 && at < count && reachedFrom[at] == first {
			return false
		}
	}
	return true
}
