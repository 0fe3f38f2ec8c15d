package image

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"

	"imgbuild/internal/osimage/bootlayout"
)

// ISOAreaPath is the embed area, which the boot loader must load as an initrd.
const ISOAreaPath = bootlayout.ISOConfigPath

const (
	isoPointerPath = "/coreos/igninfo.json"
	isoInfoPath    = "/imgbuild/image.json"
	isoAreaSize    = 256 << 10
	// maxISOAreaSize bounds an area whose size another tool chose.
	maxISOAreaSize = 64 << 20
)

// areaPointer is CoreOS's igninfo.json. Without Length, the area runs to the file's end.
type areaPointer struct {
	File   string `json:"file"`
	Offset int64  `json:"offset,omitempty"`
	Length *int64 `json:"length,omitempty"`
}

// ISOFiles returns the files, by absolute path, that give an ISO a blank embed area.
func ISOFiles(info Info) (map[string][]byte, error) {
	description, err := info.encode(ISO)
	if err != nil {
		return nil, err
	}
	pointer, err := json.MarshalIndent(areaPointer{File: ISOAreaPath[1:]}, "", "  ")
	if err != nil {
		return nil, err
	}
	return map[string][]byte{
		ISOAreaPath:    make([]byte, isoAreaSize),
		isoPointerPath: append(pointer, '\n'),
		isoInfoPath:    description,
	}, nil
}

func openISO(content *io.SectionReader) (medium, error) {
	volume, err := openVolume(content)
	if err != nil {
		return medium{}, err
	}
	// A hybrid ISO's EFI partition may lie past the end of the volume.
	if _, err := readGPTHeader(content); errors.Is(err, errCutShort) {
		return medium{}, err
	}
	area, err := findISOArea(volume)
	if err != nil {
		return medium{}, err
	}
	m := medium{area: []extent{area}}
	if m.archive, err = readExtent(content, area); err != nil {
		return medium{}, err
	}
	description, err := volume.readFile(isoInfoPath, maxInfoSize)
	if err == nil {
		m.info, err = parseInfo(description)
	}
	if err != nil && !errors.Is(err, errNoSuchFile) {
		return medium{}, err
	}
	m.info.Format = ISO
	return m, nil
}

func findISOArea(volume isoVolume) (extent, error) {
	pointer := areaPointer{File: ISOAreaPath}
	data, err := volume.readFile(isoPointerPath, isoBlockSize)
	if err != nil && !errors.Is(err, errNoSuchFile) {
		return extent{}, err
	}
	if err == nil && json.Unmarshal(data, &pointer) != nil {
		return extent{}, damaged(isoPointerPath + " is not valid JSON")
	}
	file, err := volume.find(pointer.File)
	if errors.Is(err, errNoSuchFile) {
		return extent{}, NoAreaError{ISO, "this ISO has no Ignition embed area: " + noAreaRemedy}
	}
	if err != nil {
		return extent{}, err
	}
	area := extent{pointer.Offset, file.length - pointer.Offset}
	if pointer.Length != nil {
		area.length = *pointer.Length
	}
	if !area.within(file.length) || area.length > maxISOAreaSize {
		return extent{}, damaged("its embed area has an impossible size")
	}
	area.offset += file.offset
	return area, nil
}

// LiveRootPath is where the ISO of a commit has its root file system. The name ties the
// kernel to its own root, whatever other media are plugged in.
func LiveRootPath(commit string) string { return fmt.Sprintf("/imgbuild/root-%.16s.squashfs", commit) }

// FindLiveRoot returns where in an ISO's file its root file system lies.
func FindLiveRoot(iso string) (offset, length int64, err error) {
	file, m, err := open(iso)
	if err != nil {
		return 0, 0, err
	}
	defer file.Close()
	volume, err := openVolume(io.NewSectionReader(file, 0, math.MaxInt64))
	if err != nil {
		return 0, 0, err
	}
	root, err := volume.find(LiveRootPath(m.info.Commit))
	return root.offset, root.length, err
}
