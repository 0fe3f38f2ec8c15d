package image

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"slices"

	"imgbuild/internal/osimage/configarea"
	"imgbuild/internal/text/problem"
)

// From VMware's Virtual Disk Format 5.0. A stream-optimised disk is a row of grains, each
// compressed and padded to whole sectors, which a reader takes one after the other.
const (
	vmdkMagic       = "KDMV"
	vmdkCompressed  = 1 << 16
	grainSize       = 64 << 10
	grainsPerTable  = 512
	vmdkEntrySize   = 4
	maxVMDKCapacity = 1 << 32 // sectors
	// slotGrainSize is what a grain takes that does not compress. The slot's grains are kept at
	// this size whatever they hold, so that a new config moves nothing.
	slotGrainSize = grainSize + sectorSize
)

type vmdkHeader struct {
	Magic                            [4]byte
	Version, Flags                   uint32
	Capacity, GrainSectors           uint64
	DescriptorSector, DescriptorSize uint64
	GrainsPerTable                   uint32
	BackupDirectory, Directory       uint64
}

type grainMarker struct {
	Sector uint64
	Size   uint32
}

// vmdkImage is the disk inside a stream-optimised VMDK.
type vmdkImage struct {
	file   *io.SectionReader
	header vmdkHeader
}

var errRepacked = problem.New("this OVA's disk was written by another tool", "start from the OVA that 'imgbuild build' wrote")

func readVMDK(file *io.SectionReader) (vmdkImage, error) {
	v := vmdkImage{file: file}
	if err := binary.Read(io.NewSectionReader(file, 0, sectorSize), binary.LittleEndian, &v.header); err != nil {
		return v, errCutShort
	}
	if h := v.header; string(h.Magic[:]) != vmdkMagic || h.Flags&vmdkCompressed == 0 || h.GrainSectors != grainSize/sectorSize ||
		h.GrainsPerTable != grainsPerTable || h.Capacity > maxVMDKCapacity || h.Directory > uint64(file.Size()/sectorSize) {
		return v, errRepacked
	}
	return v, nil
}

func (v vmdkImage) disk() *io.SectionReader {
	return io.NewSectionReader(v, 0, int64(v.header.Capacity)*sectorSize)
}

func openVMDK(file *io.SectionReader) (medium, error) {
	image, err := readVMDK(file)
	if err != nil {
		return medium{}, err
	}
	m, slot, err := readDisk(image.disk())
	if err == nil && m.unpatchable == nil {
		m.unpatchable = image.placeSlot(&m, slot)
	}
	return m, err
}

// BlankVMDK empties the slot of a disk that was converted with noise in it.
func BlankVMDK(path string) (err error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	image, err := readVMDK(io.NewSectionReader(file, 0, size))
	if err != nil {
		return err
	}
	partition, err := findConfigPartition(image.disk())
	if err != nil {
		return err
	}
	var m medium
	if err := image.placeSlot(&m, extent{partition + configarea.SlotOffset, configarea.SlotSize}); err != nil {
		return err
	}
	blank, err := configarea.NewSlot(nil)
	if err != nil {
		return err
	}
	if blank, err = m.encode(blank); err != nil {
		return err
	}
	return m.writeArea(file, blank)
}

// placeSlot tells m where and how the file holds the slot.
func (v vmdkImage) placeSlot(m *medium, slot extent) error {
	if slot.offset%grainSize != 0 {
		return errRepacked
	}
	for offset := slot.offset; offset < slot.offset+slot.length; offset += grainSize {
		packed, err := v.locate(offset / grainSize)
		if err != nil {
			return err
		}
		marker := int64(binary.Size(grainMarker{}))
		if used := marker + packed.length; used <= grainSize || used > slotGrainSize {
			return errRepacked
		}
		m.area = append(m.area, extent{packed.offset - marker, slotGrainSize})
	}
	m.encode = func(content []byte) ([]byte, error) { return storeGrains(content, slot.offset) }
	return nil
}

// storeGrains returns the grains of what lies at offset on the disk, each of slotGrainSize.
func storeGrains(content []byte, offset int64) (grains []byte, err error) {
	for grain := range slices.Chunk(content, grainSize) {
		var packed bytes.Buffer
		writer, _ := zlib.NewWriterLevel(&packed, zlib.NoCompression) // It fails only for an unknown level.
		_, writeErr := writer.Write(grain)
		closeErr := writer.Close()
		stored, markerErr := binary.Append(nil, binary.LittleEndian, grainMarker{uint64(offset / sectorSize), uint32(packed.Len())})
		if err := errors.Join(writeErr, closeErr, markerErr); err != nil {
			return nil, err
		}
		stored = append(stored, packed.Bytes()...)
		grains = append(append(grains, stored...), make([]byte, slotGrainSize-len(stored))...)
		offset += grainSize
	}
	return grains, nil
}

// locate returns where a grain's compressed content is. That of a grain of zeros is empty.
func (v vmdkImage) locate(grain int64) (extent, error) {
	sector := int64(v.header.Directory)
	for _, index := range []int64{grain / grainsPerTable, grain % grainsPerTable} {
		entry, err := readExtent(v.file, extent{sector*sectorSize + index*vmdkEntrySize, vmdkEntrySize})
		if err != nil {
			return extent{}, err
		}
		sector = int64(binary.LittleEndian.Uint32(entry))
		if sector <= 1 {
			return extent{}, nil
		}
	}
	var marker grainMarker
	if err := binary.Read(io.NewSectionReader(v.file, sector*sectorSize, sectorSize), binary.LittleEndian, &marker); err != nil {
		return extent{}, errCutShort
	}
	return extent{sector*sectorSize + int64(binary.Size(marker)), int64(marker.Size)}, nil
}

// ReadAt reads the disk. The caller keeps within its size.
func (v vmdkImage) ReadAt(p []byte, offset int64) (n int, err error) {
	grain := make([]byte, grainSize)
	for n < len(p) {
		at := offset + int64(n)
		packed, err := v.locate(at / grainSize)
		if err != nil {
			return n, err
		}
		clear(grain)
		if packed.length > 0 {
			reader, err := zlib.NewReader(packed.of(v.file))
			if err == nil {
				_, err = io.ReadFull(reader, grain)
			}
			if err != nil {
				return n, damaged("a part of its disk does not unpack")
			}
		}
		n += copy(p[n:], grain[at%grainSize:])
	}
	return n, nil
}
