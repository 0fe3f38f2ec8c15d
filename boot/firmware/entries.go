package firmware

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"
)

// Partition is a GPT partition. Start and Size are in sectors.
type Partition struct {
	Number      uint32
	Start, Size uint64
	ID          uuid.UUID
}

// BootNext has the next boot, and only that, start a file of a partition.
func BootNext(partition Partition, file string) error {
	number, err := addEntry(partition, file)
	if err != nil {
		return err
	}
	return write("BootNext", global, persistent, binary.LittleEndian.AppendUint16(nil, number))
}

// AddToBootOrder has the firmware start a file of a partition from now on.
func AddToBootOrder(partition Partition, file string) error {
	number, err := addEntry(partition, file)
	if err != nil {
		return err
	}
	isSystem := func(other uint16) bool { return startsFile(read(entryName(other), global)) }
	order, _ := binary.Append(nil, binary.LittleEndian, placeInOrder(number, readNumbers("BootOrder"), readNumbers("BootCurrent"), isSystem)) // Numbers cannot fail.
	return write("BootOrder", global, persistent, order)
}

// placeInOrder puts an entry before every other installed system. What the machine has just booted from stays before
// it if it was, so a machine that asks the network first can be installed again.
func placeInOrder(own uint16, order, current []uint16, isSystem func(uint16) bool) []uint16 {
	order = slices.DeleteFunc(slices.Clone(order), func(number uint16) bool { return number == own })
	place := slices.IndexFunc(order, func(number uint16) bool { return slices.Contains(current, number) })
	if system := slices.IndexFunc(order[:max(place, 0)], isSystem); system >= 0 {
		return slices.Insert(order, system, own)
	}
	return slices.Insert(order, place+1, own)
}

func readNumbers(name string) []uint16 {
	data := read(name, global)
	numbers := make([]uint16, len(data)/2)
	_, _ = binary.Decode(data, binary.LittleEndian, numbers) // They fit.
	return numbers
}

func entryName(number uint16) string { return fmt.Sprintf("Boot%04X", number) }

// startsFile tells the entry of an installed system, which names a program, from that of a device.
func startsFile(option []byte) bool {
	return bytes.Contains(bytes.ToUpper(bytes.ReplaceAll(option, []byte{0}, nil)), []byte(`\EFI\`))
}

// addEntry uses an entry of ours again, so that they do not add up.
func addEntry(partition Partition, file string) (uint16, error) {
	option, free := loadOption(partition, file), -1
	for number := range uint16(0x100) {
		switch old := read(entryName(number), global); {
		case bytes.Equal(old, option):
			return number, nil
		case bytes.Contains(old, text(description)):
			return number, write(entryName(number), global, persistent, option)
		case len(old) == 0 && free < 0:
			free = int(number)
		}
	}
	if free < 0 {
		return 0, errors.New("the firmware has no free boot entry")
	}
	return uint16(free), write(entryName(uint16(free)), global, persistent, option)
}

const description = "imgbuild"

func text(s string) []byte {
	encoded, _ := utf16LE.NewEncoder().Bytes([]byte(s + "\x00")) // Our texts are ASCII.
	return encoded
}

// loadOption returns an EFI_LOAD_OPTION, whose device path is the partition and then the file.
func loadOption(p Partition, file string) []byte {
	const (
		active                     = 1
		media, hardDrive, filePath = 4, 1, 4
		end, endOfPath             = 0x7f, 0xff
		gpt, guidSignature         = 2, 2
	)
	order := binary.LittleEndian
	node := func(kind, subkind byte, data []byte) []byte {
		return append(order.AppendUint16([]byte{kind, subkind}, uint16(4+len(data))), data...)
	}
	place := order.AppendUint64(order.AppendUint64(order.AppendUint32(nil, p.Number), p.Start), p.Size)
	path := slices.Concat(
		node(media, hardDrive, slices.Concat(place, guid(p.ID), []byte{gpt, guidSignature})),
		node(media, filePath, text(strings.ReplaceAll("/"+file, "/", `\`))),
		node(end, endOfPath, nil))
	return slices.Concat(order.AppendUint16(order.AppendUint32(nil, active), uint16(len(path))), text(description), path)
}
