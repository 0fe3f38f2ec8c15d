package clusterdir

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"imgbuild/internal/sys/jsonfile"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
)

// FlashedFile lists the rows of the inventory that have been written to a disk.
const FlashedFile = "flashed.json"

const (
	flashedVersion = 1
	maxFlashedSize = 4 << 20
)

// Flashed says when each name was written.
type Flashed map[string]time.Time

type flashedFile struct {
	Version int     `json:"version"`
	Rows    Flashed `json:"rows"`
}

// Flashed reads the list, which need not exist.
func (c *Cluster) Flashed() (Flashed, error) {
	path, file := filepath.Join(c.dir, FlashedFile), flashedFile{flashedVersion, nil}
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		text, err := textfile.Read(path, maxFlashedSize)
		if err != nil {
			return nil, err
		}
		if err := json.Unmarshal(text, &file); file.Version != flashedVersion {
			return nil, problem.Errorf("%s has format version %d and this release reads version %d", path, file.Version, flashedVersion).
				WithRemedy("use the release that wrote it")
		} else if err != nil {
			return nil, problem.Errorf("%s is damaged (%w)", path, err).WithRemedy("correct it, or take it from git again")
		}
	}
	if file.Rows == nil {
		file.Rows = Flashed{}
	}
	return file.Rows, nil
}

// EditFlashed changes the list while no other command does. It writes nothing if edit fails.
func (c *Cluster) EditFlashed(edit func(Flashed) error) error {
	unlock, err := c.lock()
	if err != nil {
		return err
	}
	defer unlock()
	rows, err := c.Flashed()
	if err != nil {
		return err
	}
	if err := edit(rows); err != nil {
		return err
	}
	path := filepath.Join(c.dir, FlashedFile)
	return errors.Join(jsonfile.Write(path, flashedFile{flashedVersion, rows}, 0o644), c.HandOver(path))
}

// HandOver gives a file that was made under sudo to the owner of the directory.
func (c *Cluster) HandOver(path string) error {
	var dir unix.Stat_t
	if err := unix.Stat(c.dir, &dir); err != nil || os.Geteuid() != 0 || dir.Uid == 0 {
		return err
	}
	return os.Lchown(path, int(dir.Uid), int(dir.Gid))
}

// PrivateDir returns the folder that git leaves out, or says why this checkout has none.
func (c *Cluster) PrivateDir() (string, error) { return c.secretPath("") }
