package cache

import (
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// Scratch makes an empty folder on the cache's filesystem. Close removes it too.
func (c *Cache) Scratch() (dir string, remove func(), err error) {
	dir, err = os.MkdirTemp(c.work.Path(), "")
	if err != nil {
		return "", nil, err
	}
	remove = func() { _ = removeTree(dir) }
	if err := os.Chmod(dir, 0o755); err != nil {
		remove()
		return "", nil, err
	}
	return dir, remove, nil
}

// startWork makes the folders of the layout and this Cache's work folder, and removes
// the work folders that nobody holds.
func (c *Cache) startWork() error {
	for _, name := range []string{blobsDir, entriesDir, locksDir, digestsDir, workDir} {
		if err := os.MkdirAll(c.path(name), 0o755); err != nil {
			return err
		}
	}
	abandoned, err := c.claimWorkFolders()
	for _, dir := range abandoned {
		// A tool that outlived its build may still write here. The next sweep tries again.
		_ = removeTree(dir.Path())
		_ = dir.Close()
	}
	return err
}

// claimWorkFolders locks a new work folder and the abandoned ones. It does so under a
// guard, or a folder that is made but not yet locked would look abandoned.
func (c *Cache) claimWorkFolders() (abandoned []*flock.Flock, err error) {
	guard := fileLock(c.path(workDir + ".lock"))
	defer guard.Close()
	if err := guard.Lock(); err != nil {
		return nil, err
	}
	others, err := os.ReadDir(c.path(workDir))
	if err != nil {
		return nil, err
	}
	for _, other := range others {
		dir := folderLock(c.path(workDir, other.Name()))
		if locked, _ := dir.TryLock(); locked {
			abandoned = append(abandoned, dir)
		}
	}
	own, err := os.MkdirTemp(c.path(workDir), "")
	if err != nil {
		return abandoned, err
	}
	c.work = folderLock(own)
	return abandoned, c.work.Lock()
}

// discard takes path away in one step, so that an interruption leaves no part of it in use.
func (c *Cache) discard(path string) error {
	trash, _, err := c.Scratch()
	if err != nil {
		return err
	}
	if err := os.Rename(path, filepath.Join(trash, "old")); err != nil && !os.IsNotExist(err) {
		return err
	}
	return removeTree(trash)
}

// removeTree is os.RemoveAll for trees that may have read-only folders.
func removeTree(root string) error {
	if os.RemoveAll(root) == nil {
		return nil
	}
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	return os.RemoveAll(root)
}
