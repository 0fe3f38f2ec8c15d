package embedarea

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"imgbuild/internal/atomicfile"
	"imgbuild/internal/configarea"
)

// FolderInfoFile holds the description, in either kind of folder.
const FolderInfoFile = "imgbuild.json"

// OSTreeConfigFile lies beside the repository.
const OSTreeConfigFile = "config.ign"

// The files of a PXE image, beside the root image.
const (
	PXEKernel    = "vmlinuz"
	PXEInitramfs = "initrd.img"
	// PXEConfig is the config archive, which is loaded as a second initramfs.
	PXEConfig     = "config.img"
	PXEScript     = "boot.ipxe"
	PXEBIOSLoader = "undionly.kpxe"
	PXEUEFILoader = "snponly.efi"
)

// WriteFolderInfo writes the description and the config, with the given mode, into an ostree
// or PXE output folder.
func WriteFolderInfo(dir, format string, info Info, ignition []byte, mode fs.FileMode) error {
	description, err := info.encode(format)
	name, config := OSTreeConfigFile, ignition
	if format == PXE && err == nil {
		name = PXEConfig
		config, err = configarea.Pack(ignition)
	}
	if err != nil {
		return err
	}
	if err := atomicfile.Write(filepath.Join(dir, name), config, mode); err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(dir, FolderInfoFile), description, 0o644)
}

func readFolder(dir string) (Info, []byte, error) {
	description, err := readSmallFile(filepath.Join(dir, FolderInfoFile), maxInfoSize)
	if errors.Is(err, fs.ErrNotExist) {
		return Info{}, nil, fmt.Errorf("%s is a folder without %s: name an image in it, or an ostree or PXE output folder", dir, FolderInfoFile)
	}
	if err != nil {
		return Info{}, nil, err
	}
	info, err := parseInfo(description)
	if err != nil {
		return Info{}, nil, fmt.Errorf("%s: %w", dir, err)
	}
	name := PXEConfig
	if info.Format != PXE {
		info.Format, name = OSTree, OSTreeConfigFile
	}
	config, err := readSmallFile(filepath.Join(dir, name), configarea.MaxUnpackedSize)
	if err == nil && info.Format == PXE {
		config, err = configarea.Unpack(config)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Info{}, nil, fmt.Errorf("%s: %w", dir, err)
	}
	return info, config, nil
}

func readSmallFile(path string, limit int64) ([]byte, error) {
	stat, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !stat.Mode().IsRegular() || stat.Size() > limit {
		return nil, fmt.Errorf("%s is not a file of at most %d bytes: build the image again", path, limit)
	}
	return os.ReadFile(path)
}
