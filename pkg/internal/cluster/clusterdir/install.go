package clusterdir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/fileio"
	"imgbuild/pkg/internal/cluster/inventory"
)

// install writes files under a temporary name on dir's file system, then moves them in.
func install(dir string, files []File) error {
	merge := fileio.Exists(dir)
	parent := dir
	if !merge {
		parent = filepath.Dir(dir)
	}
	if err := os.MkdirAll(parent, 0o755); err != nil {
		return err
	}
	temp, remove, err := atomicfile.TempDir(filepath.Join(parent, "imgbuild-init"))
	if err != nil {
		return err
	}
	defer remove()

	stage := filepath.Join(temp, "cluster")
	if err := errors.Join(os.Mkdir(stage, 0o755), os.Mkdir(filepath.Join(stage, secretsDir), 0o700),
		os.Mkdir(filepath.Join(stage, manifestsDir), 0o755)); err != nil {
		return err
	}
	for _, file := range files {
		if err := atomicfile.Write(filepath.Join(stage, file.Path), file.Data, file.Mode); err != nil {
			return err
		}
	}
	if merge {
		err = moveEntries(stage, dir)
	} else {
		err = os.Rename(stage, dir)
	}
	if err != nil {
		return err
	}
	return atomicfile.Sync(parent)
}

// moveEntries moves the secrets first: a rename onto a directory fails, so of two runs at
// once only one goes on. The settings go last, as they make the directory a cluster.
func moveEntries(stage, dir string) error {
	var moved []string
	for _, name := range []string{secretsDir, ignoreFile, publicCAFile, fleetKeysFile, releaseKeysFile, sealingKeyIDFile, inventory.CSVName, manifestsDir, settingsFile} {
		target := filepath.Join(dir, name)
		if (name == ignoreFile || name == manifestsDir) && fileio.Exists(target) || name == inventory.CSVName && len(inventory.Find(dir)) > 0 {
			continue
		}
		if err := os.Rename(filepath.Join(stage, name), target); err != nil {
			for _, path := range moved {
				_ = os.RemoveAll(path)
			}
			return err
		}
		moved = append(moved, target)
	}
	return nil
}

func absolute(path string) string {
	if full, err := filepath.Abs(path); err == nil {
		return full
	}
	return path
}

// File is a file to write.
type File struct {
	Path string
	Data []byte
	Mode fs.FileMode
}
