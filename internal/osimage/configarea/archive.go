// Package configarea reads and writes the places that hold an image's Ignition config:
// the archive, which is CoreOS's, and the config partition of a disk, which wraps one.
// The initramfs and the agent import it, so it stays small.
package configarea

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"

	"github.com/cavaliergopher/cpio"
	"github.com/ulikunitz/xz"

	"imgbuild/internal/text/problem"
)

// MaxUnpackedSize is the most that an archive may unpack to.
const MaxUnpackedSize = 64 << 20

const (
	configName  = "config.ign"
	cpioTrailer = "TRAILER!!!\x00"
)

// The kernel unpacks an ISO's archive as an initrd. Its decoder knows no check but CRC32,
// and allocates the whole dictionary.
var xzSettings = xz.WriterConfig{CheckSum: xz.CRC32, DictCap: 4 << 20}

type member struct {
	header cpio.Header
	data   []byte
}

// Pack returns the archive for an Ignition config: a newc cpio, compressed with xz.
func Pack(ignition []byte) ([]byte, error) {
	return Repack(nil, ignition)
}

// Repack is Pack that keeps the other files of area, such as the network settings that
// coreos-installer puts there.
func Repack(area, ignition []byte) ([]byte, error) {
	old, err := readMembers(area)
	if err != nil {
		return nil, err
	}
	members := []member{{cpio.Header{Name: configName, Mode: cpio.TypeReg | 0o600, Links: 1, Size: int64(len(ignition))}, ignition}}
	for _, other := range old {
		if !other.isConfig() {
			members = append(members, other)
		}
	}
	var plain bytes.Buffer
	if err := writeMembers(&plain, members); err != nil {
		return nil, err
	}
	if plain.Len() > MaxUnpackedSize {
		return nil, problem.Errorf("the Ignition config takes %d bytes and the limit is %d", plain.Len(), MaxUnpackedSize).
			WithRemedy("have Ignition fetch large files from a URL")
	}
	var packed bytes.Buffer
	compressor, err := xzSettings.NewWriter(&packed)
	if err != nil {
		return nil, err
	}
	_, err = compressor.Write(plain.Bytes())
	if err := errors.Join(err, compressor.Close()); err != nil {
		return nil, err
	}
	return packed.Bytes(), nil
}

// Unpack returns the Ignition config in an archive that may be padded with zeros, or nil
// if there is none.
func Unpack(area []byte) (ignition []byte, err error) {
	members, err := readMembers(area)
	for _, m := range members {
		if m.isConfig() {
			ignition = m.data
		}
	}
	return ignition, err
}

func (m member) isConfig() bool {
	return m.header.Name == configName || m.header.Name == "./"+configName
}

func writeMembers(w io.Writer, members []member) error {
	archive := cpio.NewWriter(w)
	for _, m := range members {
		if m.header.Linkname != "" {
			m.data = []byte(m.header.Linkname)
			m.header.Size = int64(len(m.data))
		}
		// The library's writer cannot mix members with and without a checksum.
		m.header.Checksum = 0
		if err := archive.WriteHeader(&m.header); err != nil {
			return err
		}
		if _, err := archive.Write(m.data); err != nil {
			return err
		}
	}
	return archive.Close()
}

func readMembers(area []byte) ([]member, error) {
	if len(bytes.TrimRight(area, "\x00")) == 0 {
		return nil, nil
	}
	plain, err := decompress(area)
	if err != nil {
		return nil, damaged("embedded config", err)
	}
	// Both libraries take some early ends for the real one.
	if !bytes.Contains(plain, []byte(cpioTrailer)) {
		return nil, damaged("embedded config", io.ErrUnexpectedEOF)
	}
	var members []member
	for archive := cpio.NewReader(bytes.NewReader(plain)); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return members, nil
		}
		if err != nil {
			return nil, damaged("embedded config", err)
		}
		if header.Size < 0 || header.Size > int64(len(plain)) {
			return nil, damaged("embedded config", cpio.ErrHeader)
		}
		data := make([]byte, header.Size)
		if _, err := io.ReadFull(archive, data); err != nil {
			return nil, damaged("embedded config", io.ErrUnexpectedEOF)
		}
		members = append(members, member{*header, data})
	}
}

func decompress(area []byte) ([]byte, error) {
	var stream io.Reader
	switch {
	case bytes.HasPrefix(area, []byte("\xfd7zXZ\x00")):
		// A stream ends in "YZ", so this removes only padding.
		reader, err := xz.NewReader(bytes.NewReader(bytes.TrimRight(area, "\x00")))
		if err != nil {
			return nil, err
		}
		stream = reader
	case bytes.HasPrefix(area, []byte("\x1f\x8b")):
		reader, err := gzip.NewReader(bytes.NewReader(area))
		if err != nil {
			return nil, err
		}
		reader.Multistream(false)
		stream = reader
	case bytes.HasPrefix(area, []byte("0707")):
		return area, nil
	default:
		return nil, errors.New("it is not a cpio archive")
	}
	plain, err := io.ReadAll(io.LimitReader(stream, MaxUnpackedSize+1))
	if len(plain) > MaxUnpackedSize {
		return nil, fmt.Errorf("it unpacks to more than %d MiB", MaxUnpackedSize>>20)
	}
	return plain, err
}

func damaged(what string, cause error) error {
	return problem.Errorf("the %s is damaged (%w)", what, cause).WithRemedy("copy or build the image again")
}
