package image

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"imgbuild/internal/text/problem"
)

// From QEMU's docs/interop/qcow2.
const (
	qcow2Magic = "QFI\xfb"

	// Bits of a table entry.
	entryOffset     = 0x00ff_ffff_ffff_fe00
	entryUnshared   = 1 << 63
	entryCompressed = 1 << 62
	entryReadsZero  = 1 << 0
	entrySize       = 8

	// Incompatible features that leave the tables as they are: stale reference counts,
	// and the choice of a compression that no cluster may be using.
	harmlessFeatures = 1<<0 | 1<<3

	maxL1Entries = 32 << 20 / entrySize // QEMU's own limit
)

type qcow2Header struct {
	Magic             [4]byte
	Version           uint32
	BackingFileOffset uint64
	BackingFileSize   uint32
	ClusterBits       uint32
	Size              uint64
	CryptMethod       uint32
	L1Entries         uint32
	L1Offset          uint64
	RefcountOffset    uint64
	RefcountClusters  uint32
	Snapshots         uint32
	SnapshotsOffset   uint64
	// The rest is in version 3 only.
	IncompatibleFeatures uint64
	CompatibleFeatures   uint64
	AutoclearFeatures    uint64
}

// qcow2Image is the disk inside a qcow2 file. It never allocates a cluster.
type qcow2Image struct {
	file        *io.SectionReader
	header      qcow2Header
	clusterSize int64
	l1          []uint64
}

func unsupportedQCOW2(what string) error {
	return problem.Errorf("this qcow2 image %s", what).WithRemedy("make a plain one with 'qemu-img convert -O qcow2 IMAGE PLAIN'")
}

func openQCOW2(file *io.SectionReader) (medium, error) {
	image, err := readQCOW2(file)
	if err != nil {
		return medium{}, err
	}
	m, slot, err := readDisk(io.NewSectionReader(image, 0, int64(image.header.Size)))
	if err != nil {
		return medium{}, err
	}
	m.info.Format = QCOW2
	if m.unpatchable == nil {
		m.area, m.unpatchable = image.writableExtents(slot)
	}
	return m, nil
}

func readQCOW2(file *io.SectionReader) (*qcow2Image, error) {
	var header qcow2Header
	if err := binary.Read(io.NewSectionReader(file, 0, file.Size()), binary.BigEndian, &header); err != nil {
		return nil, errCutShort
	}
	if header.Version == 2 {
		header.IncompatibleFeatures, header.AutoclearFeatures = 0, 0
	}
	switch {
	case header.Version != 2 && header.Version != 3:
		return nil, unsupportedQCOW2(fmt.Sprintf("has version %d", header.Version))
	case header.BackingFileOffset != 0:
		return nil, unsupportedQCOW2("has a backing file")
	case header.CryptMethod != 0:
		return nil, unsupportedQCOW2("is encrypted")
	case header.IncompatibleFeatures&^harmlessFeatures != 0:
		return nil, unsupportedQCOW2("has subclusters, a separate data file or another such feature")
	case header.ClusterBits < 9 || header.ClusterBits > 21 || header.L1Entries > maxL1Entries ||
		header.Size > uint64(header.L1Entries)<<(2*header.ClusterBits-3):
		return nil, damaged("its qcow2 header is impossible")
	}
	image := &qcow2Image{file: file, header: header, clusterSize: 1 << header.ClusterBits}
	var err error
	if image.l1, err = image.readEntries(int64(header.L1Offset), int64(header.L1Entries)); err != nil {
		return nil, err
	}
	return image, image.checkWhole()
}

// checkWhole finds a file that was cut short: its tables point past its end.
func (q *qcow2Image) checkWhole() error {
	var tables int64
	for _, table := range q.l1 {
		if table&entryOffset == 0 {
			continue
		}
		tables++
		if tables*q.clusterSize > q.file.Size() {
			return errCutShort
		}
		entries, err := q.readEntries(int64(table&entryOffset), q.clusterSize/entrySize)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if entry&entryCompressed != 0 {
				return unsupportedQCOW2("is compressed")
			}
			// Preallocation and a disk that ends inside a cluster both leave the file
			// without the whole of its last cluster.
			if int64(entry&entryOffset) >= q.file.Size() {
				return errCutShort
			}
		}
	}
	return nil
}

func (q *qcow2Image) readEntries(offset, count int64) ([]uint64, error) {
	data, err := readExtent(q.file, extent{offset, count * entrySize})
	entries := make([]uint64, 0, len(data)/entrySize)
	for entry := range slices.Chunk(data, entrySize) {
		entries = append(entries, binary.BigEndian.Uint64(entry))
	}
	return entries, err
}

// eachCluster visits a range of the disk cluster by cluster, with each one's table entry
// and the part of the file that the entry points to.
func (q *qcow2Image) eachCluster(on extent, visit func(entry uint64, inFile extent) error) error {
	perTable := q.clusterSize / entrySize
	for on.length > 0 {
		cluster, inside := on.offset/q.clusterSize, on.offset%q.clusterSize
		var entry uint64
		if table := int64(q.l1[cluster/perTable] & entryOffset); table != 0 {
			entries, err := q.readEntries(table+cluster%perTable*entrySize, 1)
			if err != nil {
				return err
			}
			entry = entries[0]
		}
		length := min(on.length, q.clusterSize-inside)
		if err := visit(entry, extent{int64(entry&entryOffset) + inside, length}); err != nil {
			return err
		}
		on = extent{on.offset + length, on.length - length}
	}
	return nil
}

func holdsData(entry uint64) bool {
	return entry&entryOffset != 0 && entry&entryReadsZero == 0
}

// ReadAt reads the disk. The caller keeps within its size.
func (q *qcow2Image) ReadAt(p []byte, offset int64) (n int, err error) {
	clear(p)
	err = q.eachCluster(extent{offset, int64(len(p))}, func(entry uint64, inFile extent) error {
		if holdsData(entry) {
			data, err := readExtent(q.file, inFile)
			if err != nil {
				return err
			}
			copy(p[n:], data)
		}
		n += int(inFile.length)
		return nil
	})
	return n, err
}

// writableExtents says where to write the file so as to change this range and no other thing.
func (q *qcow2Image) writableExtents(on extent) ([]extent, error) {
	if q.header.Snapshots != 0 || q.header.AutoclearFeatures != 0 {
		return nil, unsupportedQCOW2("has snapshots or bitmaps")
	}
	var extents []extent
	err := q.eachCluster(on, func(entry uint64, inFile extent) error {
		if !holdsData(entry) || entry&entryUnshared == 0 || !inFile.within(q.file.Size()) {
			return damaged("a cluster of its config partition is missing")
		}
		extents = append(extents, inFile)
		return nil
	})
	return extents, err
}
