package cache

import (
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// Vouch notes that files and folders outside the cache, which the caller has just written, are
// what key stands for. The note holds nothing of their content. One that is lost is only a miss.
func (c *Cache) Vouch(key Key, paths []string) {
	// A write in the same tick of the file clock would leave a file's times as they are. None
	// can give it a time that has already passed.
	earlier := time.Now().Add(-settleTime)
	receipt, err := c.receipt(key, paths, func(path string) error { return os.Chtimes(path, time.Time{}, earlier) })
	if err == nil {
		_ = os.WriteFile(receipt, nil, 0o644)
	}
}

// Vouched says whether the paths are as they were at Vouch. A file that has been written,
// replaced, added or removed since then, or given another mode or owner, makes it false.
func (c *Cache) Vouched(key Key, paths []string) bool {
	receipt, err := c.receipt(key, paths, func(string) error { return nil })
	now := time.Now()
	return err == nil && os.Chtimes(receipt, now, now) == nil
}

// receipt returns the name of the note for the paths as they are, once each file is prepared.
func (c *Cache) receipt(key Key, paths []string, prepare func(file string) error) (string, error) {
	states := map[string]fileState{}
	for _, root := range paths {
		root, err := filepath.EvalSymlinks(root)
		if err == nil {
			root, err = filepath.Abs(root)
		}
		if err != nil {
			return "", err
		}
		err = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				err = prepare(path)
			}
			if err != nil {
				return err
			}
			info, err := os.Lstat(path)
			if err == nil {
				stat := statOf(info)
				states[path] = fileState{stat.Dev, stat.Ino, stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano()}
			}
			return err
		})
		if err != nil {
			return "", err
		}
	}
	return c.path(digestsDir, string(KeyOf(struct {
		Receipt Key
		States  map[string]fileState
	}{key, states}))), nil
}
