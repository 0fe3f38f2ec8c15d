package image

import (
	"archive/tar"
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"

	"imgbuild/internal/text/problem"
)

// The members of a box and of an OVA. Both are plain tar files, so that a disk in one can be
// patched where it lies.
const (
	BoxDisk     = "box.img"
	OVADisk     = "disk.vmdk"
	OVAManifest = "imgbuild.mf"
)

const (
	tarMagicOffset  = 257
	tarMagic        = "ustar"
	maxMembers      = 16
	maxManifestSize = 4 << 10
)

// ManifestLine returns what an OVA's manifest says about one member.
func ManifestLine(name string, content io.Reader) ([]byte, error) {
	hash := sha256.New()
	_, err := io.Copy(hash, content)
	return fmt.Appendf(manifestKey(name), "%x\n", hash.Sum(nil)), err
}

func manifestKey(name string) []byte { return fmt.Appendf(nil, "SHA256(%s)= ", name) }

func openArchive(content *io.SectionReader) (m medium, err error) {
	members, err := listMembers(content)
	if err != nil {
		return medium{}, err
	}
	disk := cmp.Or(members[BoxDisk], members[OVADisk])
	switch {
	case disk.length == 0:
		err = problem.New("this archive is no box and no OVA of imgbuild's", "name an image that 'imgbuild build' wrote")
	case disk == members[BoxDisk]:
		m, err = openQCOW2(disk.of(content))
		m.info.Format = Vagrant
	default:
		m, err = openVMDK(disk.of(content))
		m.info.Format = OVA
		m.seal = func(file *os.File) error { return renewManifest(file, members[OVAManifest], disk) }
	}
	for i := range m.area {
		m.area[i].offset += disk.offset
	}
	return m, err
}

func listMembers(content *io.SectionReader) (map[string]extent, error) {
	file := io.NewSectionReader(content, 0, content.Size())
	archive, members := tar.NewReader(file), map[string]extent{}
	for range maxMembers {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, errCutShort
		}
		offset, _ := file.Seek(0, io.SeekCurrent) // It cannot fail.
		members[header.Name] = extent{offset, header.Size}
	}
	return members, nil
}

func (e extent) of(file io.ReaderAt) *io.SectionReader {
	return io.NewSectionReader(file, e.offset, e.length)
}

func renewManifest(file *os.File, manifest, disk extent) error {
	text, err := io.ReadAll(io.LimitReader(manifest.of(file), maxManifestSize))
	if err != nil {
		return err
	}
	line, err := ManifestLine(OVADisk, disk.of(file))
	if err != nil {
		return err
	}
	at := bytes.Index(text, manifestKey(OVADisk))
	if at < 0 || at+len(line) > len(text) {
		return damaged("its manifest does not list its disk")
	}
	_, err = file.WriteAt(line, manifest.offset+int64(at))
	return err
}
