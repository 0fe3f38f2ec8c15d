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
	option := loadOption(partition, file)
	for number := range uint16(0x100) {
		name := fmt.Sprintf("Boot%04X", number)
		// An entry of ours is used again, so that they do not add up.
		switch old := read(name, global); {
		case bytes.Equal(old, option):
		case len(old) == 0 || bytes.Contains(old, text(description)):
			if err := write(name, global, persistent, option); err != nil {
				return err
			}
		default:
			continue
		}
		return write("BootNext", global, persistent, binary.LittleEndian.AppendUint16(nil, number))
	}
	return errors.New("the firmware has no free boot entry")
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
