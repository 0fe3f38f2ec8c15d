package image

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"imgbuild/internal/osimage/configarea"
	"imgbuild/internal/text/problem"
)

var errCutShort = damaged("it is cut short")

// NoAreaError is an ISO or a disk that is whole, as far as can be told, and has no place for a config.
type NoAreaError struct{ Format, message string }

func (e NoAreaError) Error() string { return e.message }

const noAreaRemedy = "name an image that 'imgbuild build' wrote for the Debian base; one of an RPM base takes its config when it is built"

func damaged(cause string) error {
	return problem.Errorf("the image is damaged (%s)", cause).WithRemedy("copy or build it again")
}

// extent is a run of bytes in a file.
type extent struct{ offset, length int64 }

// medium is an image file, as far as its config goes.
type medium struct {
	info Info
	// archive is the embedded config archive, perhaps padded.
	archive []byte
	// area is where the file holds an ISO's embed area or a disk's slot, in order.
	area []extent
	// unpatchable says why the area may not be written, if so.
	unpatchable error
	// encode, if set, turns a slot into what the area holds.
	encode func(slot []byte) ([]byte, error)
	// seal, if set, corrects the checksums of a file whose area has changed.
	seal func(*os.File) error
}

// Read returns an image's description and its Ignition config, which is nil if it has
// none. The image is a file, a block device or an output folder.
func Read(image string) (Info, []byte, error) {
	if stat, err := os.Stat(image); err == nil && stat.IsDir() {
		return readFolder(image)
	}
	file, m, err := open(image)
	if err != nil {
		return Info{}, nil, err
	}
	defer file.Close()
	ignition, err := configarea.Unpack(m.archive)
	if err != nil {
		return Info{}, nil, fmt.Errorf("%s: %w", image, err)
	}
	m.info.Altered = m.unpatchable != nil
	return m.info, ignition, nil
}

func open(path string) (*os.File, medium, error) {
	stat, err := os.Stat(path)
	if err != nil {
		return nil, medium{}, fmt.Errorf("cannot read the image %s: %w", path, errors.Unwrap(err))
	}
	// Opening a pipe would wait for a writer.
	if kind := stat.Mode().Type(); kind != 0 && kind != fs.ModeDevice {
		return nil, medium{}, problem.Errorf("%s is not a regular file", path).WithRemedy("name an ISO, a raw disk or a qcow2 disk")
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, medium{}, fmt.Errorf("cannot read the image %s: %w", path, errors.Unwrap(err))
	}
	m, err := probe(file)
	if err != nil {
		_ = file.Close()
		return nil, medium{}, fmt.Errorf("%s: %w", path, err)
	}
	return file, m, nil
}

func probe(file *os.File) (medium, error) {
	size, err := file.Seek(0, io.SeekEnd) // Stat has no size for a device
	if err != nil {
		return medium{}, err
	}
	content := io.NewSectionReader(file, 0, size)
	// A hybrid ISO has a partition table too, so the order matters.
	switch {
	case hasMagic(content, 0, qcow2Magic):
		return openQCOW2(content)
	case hasMagic(content, tarMagicOffset, tarMagic):
		return openArchive(content)
	case hasMagic(content, isoDescriptorOffset, isoMagic):
		return openISO(content)
	case hasMagic(content, sectorSize, gptMagic):
		return openRaw(content)
	case hasMagic(content, 0, "\x1f\x8b"), hasMagic(content, 0, "\xfd7zXZ\x00"), hasMagic(content, 0, "\x28\xb5\x2f\xfd"):
		return medium{}, problem.New("this is a compressed file", "unpack it first")
	default:
		return medium{}, problem.New("this is not an ISO, a raw disk or a qcow2 disk, nor a box or an OVA", "name an image that 'imgbuild build' wrote")
	}
}

func hasMagic(r *io.SectionReader, offset int64, magic string) bool {
	data, err := readExtent(r, extent{offset, int64(len(magic))})
	return err == nil && bytes.Equal(data, []byte(magic))
}

// readExtent reads bytes whose place came from the image, and so may be anywhere. The
// caller bounds the length.
func readExtent(r *io.SectionReader, at extent) ([]byte, error) {
	if !at.within(r.Size()) {
		return nil, errCutShort
	}
	data := make([]byte, at.length)
	_, err := io.ReadFull(io.NewSectionReader(r, at.offset, at.length), data)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, errCutShort
	}
	return data, err
}

func (e extent) within(size int64) bool {
	return e.offset >= 0 && e.length >= 0 && e.offset <= size && e.length <= size-e.offset
}
