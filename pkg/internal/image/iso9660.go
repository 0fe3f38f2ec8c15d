package image

import (
	"encoding/binary"
	"errors"
	"io"
	"strings"
)

// Offsets and sizes of ECMA-119.
const (
	isoBlockSize        = 2048
	isoDescriptorOffset = 16 * isoBlockSize
	isoMagic            = "\x01CD001" // a primary volume descriptor
	isoVolumeSizeField  = 80
	isoRootRecordField  = 156

	recordBlockField      = 2
	recordSizeField       = 10
	recordFlagsField      = 25
	recordNameLengthField = 32
	recordNameField       = 33
	recordIsDirectory     = 0x02
)

const maxISODirectorySize = 4 << 20

var errNoSuchFile = errors.New("no such file in the ISO")

// isoVolume finds where an ISO's files lie, which the libraries for reading them do not tell.
// Like coreos-installer it goes by the plain names, not Rock Ridge's or Joliet's.
type isoVolume struct {
	content *io.SectionReader
	root    isoRecord
}

type isoRecord struct {
	extent
	isDirectory bool
}

func openVolume(content *io.SectionReader) (isoVolume, error) {
	descriptor, err := readExtent(content, extent{isoDescriptorOffset, isoBlockSize})
	if err != nil {
		return isoVolume{}, err
	}
	if blocks := binary.LittleEndian.Uint32(descriptor[isoVolumeSizeField:]); int64(blocks)*isoBlockSize > content.Size() {
		return isoVolume{}, errCutShort
	}
	return isoVolume{content, parseRecord(descriptor[isoRootRecordField:])}, nil
}

func parseRecord(record []byte) isoRecord {
	return isoRecord{
		extent: extent{
			offset: int64(binary.LittleEndian.Uint32(record[recordBlockField:])) * isoBlockSize,
			length: int64(binary.LittleEndian.Uint32(record[recordSizeField:])),
		},
		isDirectory: record[recordFlagsField]&recordIsDirectory != 0,
	}
}

func (v isoVolume) readFile(path string, limit int64) ([]byte, error) {
	file, err := v.find(path)
	if err != nil {
		return nil, err
	}
	if file.length > limit {
		return nil, damaged(path + " has an impossible size")
	}
	return readExtent(v.content, file)
}

func (v isoVolume) find(path string) (extent, error) {
	record := v.root
	for name := range strings.SplitSeq(strings.TrimPrefix(path, "/"), "/") {
		var err error
		if record, err = v.child(record, name); err != nil {
			return extent{}, err
		}
	}
	if record.isDirectory {
		return extent{}, errNoSuchFile
	}
	return record.extent, nil
}

func (v isoVolume) child(directory isoRecord, name string) (isoRecord, error) {
	if !directory.isDirectory {
		return isoRecord{}, errNoSuchFile
	}
	if directory.length > maxISODirectorySize {
		return isoRecord{}, damaged("a directory has an impossible size")
	}
	records, err := readExtent(v.content, directory.extent)
	if err != nil {
		return isoRecord{}, err
	}
	for len(records) > 0 {
		size := int(records[0])
		if size == 0 { // padding up to the next block
			records = records[1:]
			continue
		}
		if size <= recordNameField || size > len(records) || recordNameField+int(records[recordNameLengthField]) > size {
			return isoRecord{}, damaged("a directory cannot be read")
		}
		if isPlainNameOf(string(records[recordNameField:][:records[recordNameLengthField]]), name) {
			return parseRecord(records), nil
		}
		records = records[size:]
	}
	return isoRecord{}, errNoSuchFile
}

// isPlainNameOf says whether stored, such as "IGNINFO.JSO;1", stands for name: whole, or
// cut to the 8.3 characters of level 1.
func isPlainNameOf(stored, name string) bool {
	stored, _, _ = strings.Cut(stored, ";")
	stored = strings.TrimSuffix(stored, ".")
	base, suffix, _ := strings.Cut(name, ".")
	short := strings.TrimSuffix(base[:min(len(base), 8)]+"."+suffix[:min(len(suffix), 3)], ".")
	short = strings.ReplaceAll(short, "-", "_")
	return strings.EqualFold(stored, name) || strings.EqualFold(stored, short)
}
