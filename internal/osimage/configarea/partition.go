package configarea

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"

	"imgbuild/internal/text/problem"
)

// A config partition is two records: the image's description, which never changes, and
// the slot for the config archive.
const (
	PartitionSize = 4 << 20
	SlotOffset    = 1 << 20
	SlotSize      = PartitionSize - SlotOffset
	// SlotCapacity is the size of the largest archive.
	SlotCapacity = SlotSize - headerSize
)

const (
	partitionVersion = 1
	// headerSize is one sector, which a disk writes whole or not at all.
	headerSize = 512
	// padding is not zero, so that sparse and qcow2 images allocate the whole partition.
	padding = 0xff
)

var magic = [16]byte([]byte("imgbuild-config\n"))

type recordKind uint32

const (
	kindInfo recordKind = iota + 1
	kindConfig
	kindErased
	kindApplied
)

// recordHeader is stored in little-endian order.
type recordHeader struct {
	Magic   [16]byte
	Version uint32
	Kind    recordKind
	Length  uint32
	// Checksum is the CRC-32 of the fields above and the content.
	Checksum uint32
}

func (h recordHeader) sum(content []byte) uint32 {
	fields, _ := binary.Append(nil, binary.LittleEndian, h) // fails only for types of no fixed size
	return crc32.Update(crc32.ChecksumIEEE(fields[:len(fields)-4]), crc32.IEEETable, content)
}

// Partition is the content of a config partition.
type Partition struct {
	Info []byte
	// Archive is empty when no config is embedded.
	Archive []byte
	// Erased says that a node has wiped the config.
	Erased bool
	// Booted says that Ignition has run on this disk, and will not again.
	Booted bool
}

// NewPartition returns a whole partition that holds info and no config.
func NewPartition(info []byte) ([]byte, error) {
	first, err := encodeRecord(kindInfo, info, SlotOffset)
	if err != nil {
		return nil, err
	}
	slot, err := NewSlot(nil)
	return append(first, slot...), err
}

// NewSlot returns the bytes to write at SlotOffset to embed an archive.
func NewSlot(archive []byte) ([]byte, error) {
	return encodeRecord(kindConfig, archive, SlotSize)
}

// ParsePartition reads and verifies a partition.
func ParsePartition(r io.ReaderAt) (Partition, error) {
	_, info, err := readRecord(r, 0, SlotOffset)
	if err != nil {
		return Partition{}, err
	}
	kind, archive, err := readRecord(r, SlotOffset, SlotSize)
	return Partition{Info: info, Archive: archive, Erased: kind == kindErased, Booted: kind == kindErased || kind == kindApplied}, err
}

// ReadPartition returns the Ignition config on a config partition, or nil if there is none.
func ReadPartition(device string) (ignition []byte, err error) {
	file, err := os.Open(device)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	partition, err := ParsePartition(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", device, err)
	}
	return Unpack(partition.Archive)
}

// MarkApplied records that Ignition has run, so that nobody personalises the disk in vain.
func MarkApplied(device string) error {
	file, err := os.OpenFile(device, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	partition, err := ParsePartition(file)
	if err != nil || partition.Booted {
		return err
	}
	record, err := encodeRecord(kindApplied, partition.Archive, SlotSize)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(record[:headerSize], SlotOffset)
	return errors.Join(err, file.Sync())
}

// ErasePartition wipes the config and keeps the image's description. It writes nothing
// when that is already done, and finishes the job after a power cut.
func ErasePartition(device string) error {
	file, err := os.OpenFile(device, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	// Whatever else this device may be, it is not ours to wipe.
	if _, _, err := readRecord(file, 0, SlotOffset); err != nil {
		return fmt.Errorf("%s: %w", device, err)
	}
	header, err := encodeRecord(kindErased, nil, headerSize)
	if err != nil {
		return err
	}
	// The header goes first, so that the partition is valid at every moment.
	if err := fill(file, SlotOffset, SlotOffset+headerSize, header); err != nil {
		return fmt.Errorf("%s: %w", device, err)
	}
	// The whole slot at once would add a quarter to the agent's memory.
	if err := fill(file, SlotOffset+headerSize, PartitionSize, bytes.Repeat([]byte{padding}, 64<<10)); err != nil {
		return fmt.Errorf("%s: %w", device, err)
	}
	return file.Close()
}

// fill repeats piece from start to end, and syncs. It writes only the pieces that differ.
func fill(file *os.File, start, end int64, piece []byte) error {
	current := make([]byte, len(piece))
	for offset := start; offset < end; offset += int64(len(piece)) {
		size := min(int64(len(piece)), end-offset)
		if _, err := file.ReadAt(current[:size], offset); err != nil {
			return readFailure(err)
		}
		if bytes.Equal(current[:size], piece[:size]) {
			continue
		}
		if _, err := file.WriteAt(piece[:size], offset); err != nil {
			return err
		}
	}
	return file.Sync()
}

func encodeRecord(kind recordKind, content []byte, size int) ([]byte, error) {
	if len(content) > size-headerSize {
		return nil, fmt.Errorf("%d bytes do not fit in the %d that the config partition has for them", len(content), size-headerSize)
	}
	header := recordHeader{Magic: magic, Version: partitionVersion, Kind: kind, Length: uint32(len(content))}
	header.Checksum = header.sum(content)
	record := bytes.Repeat([]byte{padding}, size)
	copy(record[headerSize:], content)
	_, err := binary.Encode(record, binary.LittleEndian, header)
	return record, err
}

func readRecord(r io.ReaderAt, offset, size int64) (recordKind, []byte, error) {
	var header recordHeader
	if err := binary.Read(io.NewSectionReader(r, offset, headerSize), binary.LittleEndian, &header); err != nil {
		return 0, nil, readFailure(err)
	}
	switch {
	case header.Magic != magic:
		return 0, nil, damaged("config partition", errors.New("its header is missing"))
	case header.Version != partitionVersion:
		return 0, nil, problem.Errorf("the config partition has format version %d and this release reads version %d", header.Version, partitionVersion).
			WithRemedy("use the imgbuild release that wrote it")
	case int64(header.Length) > size-headerSize:
		return 0, nil, damaged("config partition", errors.New("its header gives an impossible length"))
	}
	content := make([]byte, header.Length)
	if _, err := io.ReadFull(io.NewSectionReader(r, offset+headerSize, size-headerSize), content); err != nil {
		return 0, nil, readFailure(err)
	}
	if header.sum(content) != header.Checksum {
		return 0, nil, damaged("config partition", errors.New("its checksum is wrong"))
	}
	return header.Kind, content, nil
}

func readFailure(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return damaged("config partition", errors.New("it is cut short"))
	}
	return err
}
