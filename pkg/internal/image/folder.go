package image

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/osimage/configarea"
	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/text/problem"
)

// FolderInfoFile holds the description, in either kind of folder.
const FolderInfoFile = "imgbuild.json"

// OSTreeConfigSuffix names the config of a repository. It lies beside the folder, as that is made to be served.
const OSTreeConfigSuffix = ".config.ign"

// BootImageFile, in a sealed ostree output, holds the outline of the commit's signed boot image.
const BootImageFile = "boot-image.json"

// ostreeConfigInside is where the first release put the config.
const ostreeConfigInside = "config.ign"

// The files of a PXE image, beside the root image.
const (
	PXEKernel    = "vmlinuz"
	PXEInitramfs = "initrd.img"
	// PXEConfig is the config archive, which is loaded as a second initramfs.
	PXEConfig      = bootlayout.PXEConfigFile
	PXEScript      = "boot.ipxe"
	PXEBIOSLoader  = "undionly.kpxe"
	PXEUEFILoader  = "snponly.efi"
	PXEARM64Loader = "ipxe-arm64.efi"
	// PXESignedImage takes the place of the kernel and the initramfs in a sealed image.
	PXESignedImage = "sealed.efi"
)

// PXELoaders returns the names of iPXE's programs in a PXE image of an architecture.
func PXELoaders(arch string) []string {
	if arch == cpuarch.ARM64 {
		return []string{PXEARM64Loader}
	}
	return []string{PXEBIOSLoader, PXEUEFILoader}
}

// WriteFolderInfo writes the description into an ostree or PXE output folder.
func WriteFolderInfo(dir, format string, info Info) error {
	description, err := info.encode(format)
	if err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(dir, FolderInfoFile), description, 0o644)
}

// WritePXEConfig writes the config into a PXE output folder.
func WritePXEConfig(dir string, ignition []byte, mode fs.FileMode) error {
	archive, err := configarea.Pack(ignition)
	if err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(dir, PXEConfig), archive, mode)
}

func readFolder(dir string) (Info, []byte, error) {
	description, err := readSmallFile(filepath.Join(dir, FolderInfoFile), maxInfoSize)
	if errors.Is(err, fs.ErrNotExist) {
		return Info{}, nil, problem.Errorf("%s is a folder without %s", dir, FolderInfoFile).
			WithRemedy("name an image in it, or an ostree or PXE output folder")
	}
	if err != nil {
		return Info{}, nil, err
	}
	info, err := parseInfo(description)
	if err != nil {
		return Info{}, nil, fmt.Errorf("%s: %w", dir, err)
	}
	read := readPXEConfig
	if info.Format != PXE {
		info.Format, read = OSTree, readOSTreeConfig
	}
	config, err := read(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Info{}, nil, fmt.Errorf("%s: %w", dir, err)
	}
	return info, config, nil
}

func readPXEConfig(dir string) ([]byte, error) {
	archive, err := readSmallFile(filepath.Join(dir, PXEConfig), configarea.MaxUnpackedSize)
	if err != nil {
		return nil, err
	}
	return configarea.Unpack(archive)
}

func readOSTreeConfig(dir string) ([]byte, error) {
	config, err := readSmallFile(filepath.Join(dir, ostreeConfigInside), configarea.MaxUnpackedSize)
	if !errors.Is(err, fs.ErrNotExist) {
		return config, err
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	return readSmallFile(dir+OSTreeConfigSuffix, configarea.MaxUnpackedSize)
}

func readSmallFile(path string, limit int64) ([]byte, error) {
	stat, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !stat.Mode().IsRegular() || stat.Size() > limit {
		return nil, problem.Errorf("%s is not a file of at most %d bytes", path, limit).WithRemedy("build the image again")
	}
	return os.ReadFile(path)
}
