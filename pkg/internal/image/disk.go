package image

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"io"
	"os"
	"slices"
	"strings"
	"unicode/utf16"

	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/osimage/configarea"
	"imgbuild/internal/text/problem"
)

// The config partition of a disk. It is found by its name.
const (
	PartitionName = bootlayout.ConfigPartitionName
	PartitionSize = configarea.PartitionSize
)

const (
	sectorSize      = 512
	gptMagic        = "EFI PART"
	maxGPTTableSize = 1 << 20
	luksLabelOffset = 24
)

type gptHeader struct {
	Magic                   [8]byte
	Revision                uint32
	Size, Checksum, _       uint32
	Sector, BackupSector    uint64
	FirstUsable, LastUsable uint64
	DiskID                  [16]byte
	TableSector             uint64
	Entries, EntrySize      uint32
	TableChecksum           uint32
}

type gptEntry struct {
	Type, ID    [16]byte
	First, Last uint64
	Attributes  uint64
	Name        [36]uint16
}

// BlankPartition returns the content of a config partition that holds no config yet.
func BlankPartition(info Info) ([]byte, error) {
	description, err := info.encode(Raw)
	if err != nil {
		return nil, err
	}
	return configarea.NewPartition(description)
}

func openRaw(content *io.SectionReader) (medium, error) {
	m, slot, err := readDisk(content)
	m.info.Format, m.area = Raw, []extent{slot}
	return m, err
}

// readDisk reads the config partition of a disk, and says where on the disk its slot is.
func readDisk(disk *io.SectionReader) (m medium, slot extent, err error) {
	offset, err := findConfigPartition(disk)
	if err != nil {
		return medium{}, extent{}, err
	}
	partition, err := configarea.ParsePartition(io.NewSectionReader(disk, offset, PartitionSize))
	if err != nil {
		return medium{}, extent{}, err
	}
	if m.info, err = parseInfo(partition.Info); err != nil {
		return medium{}, extent{}, err
	}
	m.archive, m.info.Erased, m.info.Booted = partition.Archive, partition.Erased, partition.Booted
	if partition.Booted {
		m.unpatchable = problem.New("this disk has already booted, so Ignition will not run on it again",
			"start from the image that 'imgbuild build' wrote")
	}
	return m, extent{offset + configarea.SlotOffset, configarea.SlotSize}, nil
}

// Partition is where a part of a disk lies, in bytes.
type Partition struct {
	Name        string
	Start, Size int64
}

// Partitions reads a disk's GPT. It leaves out an entry that does not lie on the disk.
func Partitions(disk *io.SectionReader) (partitions []Partition, err error) {
	header, err := readGPTHeader(disk)
	if err != nil {
		return nil, err
	}
	sectors := uint64(disk.Size() / sectorSize)
	tableSize := uint64(header.Entries) * uint64(header.EntrySize)
	if int(header.EntrySize) < binary.Size(gptEntry{}) || tableSize > maxGPTTableSize || header.TableSector >= sectors {
		return nil, damaged("its partition table has an impossible size")
	}
	table, err := readExtent(disk, extent{int64(header.TableSector) * sectorSize, int64(tableSize)})
	if err != nil {
		return nil, err
	}
	if crc32.ChecksumIEEE(table) != header.TableChecksum {
		return nil, damaged("the checksum of its partition table is wrong")
	}
	for data := range slices.Chunk(table, int(header.EntrySize)) {
		var entry gptEntry
		if _, err := binary.Decode(data, binary.LittleEndian, &entry); err != nil {
			return nil, err
		}
		name, _, _ := strings.Cut(string(utf16.Decode(entry.Name[:])), "\x00")
		possible := entry.First > 0 && entry.First <= entry.Last && entry.Last < sectors
		p := Partition{name, int64(entry.First) * sectorSize, int64(entry.Last-entry.First+1) * sectorSize}
		if name == PartitionName && (!possible || p.Size < PartitionSize) {
			return nil, damaged("its config partition has an impossible size")
		} else if possible {
			partitions = append(partitions, p)
		}
	}
	return partitions, nil
}

func findConfigPartition(disk *io.SectionReader) (offset int64, err error) {
	partitions, err := Partitions(disk)
	if err != nil {
		return 0, err
	}
	if i := slices.IndexFunc(partitions, func(p Partition) bool { return p.Name == PartitionName }); i >= 0 {
		return partitions[i].Start, nil
	}
	if slices.ContainsFunc(partitions, func(p Partition) bool { return hasMagic(disk, p.Start+luksLabelOffset, bootlayout.SealedLabel) }) {
		return 0, problem.New("this sealed disk has booted, and is encrypted", "name the image that 'imgbuild build' wrote")
	}
	return 0, NoAreaError{Raw, "this disk has no " + PartitionName + " partition: " + noAreaRemedy}
}

func readGPTHeader(disk *io.SectionReader) (gptHeader, error) {
	sector, err := readExtent(disk, extent{sectorSize, sectorSize})
	if err != nil {
		return gptHeader{}, err
	}
	if !bytes.HasPrefix(sector, []byte(gptMagic)) {
		return gptHeader{}, problem.New("this disk has no GPT", "name an image that 'imgbuild build' wrote")
	}
	var header gptHeader
	if _, err := binary.Decode(sector, binary.LittleEndian, &header); err != nil {
		return gptHeader{}, err
	}
	clear(sector[16:20]) // the checksum is taken with its own field zeroed
	if header.Size > sectorSize || crc32.ChecksumIEEE(sector[:header.Size]) != header.Checksum {
		return gptHeader{}, damaged("the checksum of its partition table is wrong")
	}
	if header.BackupSector >= uint64(disk.Size()/sectorSize) {
		return gptHeader{}, errCutShort
	}
	return header, nil
}

// DiskSize returns how large the disk in a raw or qcow2 file is.
func DiskSize(image string) (int64, error) {
	file, err := os.Open(image)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	var header qcow2Header
	if binary.Read(file, binary.BigEndian, &header) == nil && string(header.Magic[:]) == qcow2Magic {
		return int64(header.Size), nil
	}
	return file.Seek(0, io.SeekEnd)
}
