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

// What an ostree output folder holds beside the repository.
const (
	OSTreeInfoFile   = "imgbuild.json"
	OSTreeConfigFile = "config.ign"
)

// WriteOSTreeInfo writes the description and the config, with the given mode, into an
// ostree output folder.
func WriteOSTreeInfo(dir string, info Info, ignition []byte, mode fs.FileMode) error {
	description, err := info.encode(OSTree)
	if err != nil {
		return err
	}
	if err := atomicfile.Write(filepath.Join(dir, OSTreeConfigFile), ignition, mode); err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(dir, OSTreeInfoFile), description, 0o644)
}

func readOSTree(dir string) (Info, []byte, error) {
	description, err := readSmallFile(filepath.Join(dir, OSTreeInfoFile), maxInfoSize)
	if errors.Is(err, fs.ErrNotExist) {
		return Info{}, nil, fmt.Errorf("%s is a folder without %s: name an image in it, or an ostree output folder", dir, OSTreeInfoFile)
	}
	if err != nil {
		return Info{}, nil, err
	}
	info, err := parseInfo(description)
	if err != nil {
		return Info{}, nil, fmt.Errorf("%s: %w", dir, err)
	}
	info.Format = OSTree
	ignition, err := readSmallFile(filepath.Join(dir, OSTreeConfigFile), configarea.MaxUnpackedSize)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Info{}, nil, err
	}
	return info, ignition, nil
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
