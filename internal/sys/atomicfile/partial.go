package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"syscall"
)

// partialName matches the names that partialPattern leads to.
var partialName = regexp.MustCompile(`^\..+\.[0-9]+\.partial$`)

func partialPattern(path string) string { return "." + filepath.Base(path) + ".*.partial" }

// TempDir makes a folder beside path, in which to prepare what will replace path. Defer remove.
func TempDir(path string) (dir string, remove func(), err error) {
	handle, err := startPartial(path, func(parent, pattern string) (*os.File, error) {
		dir, err := os.MkdirTemp(parent, pattern)
		if err != nil {
			return nil, err
		}
		return os.Open(dir)
	})
	if err != nil {
		return "", nil, err
	}
	return handle.Name(), func() {
		_ = os.RemoveAll(handle.Name())
		_ = handle.Close()
	}, nil
}

// startPartial creates a partial file or folder. Its lock shows that the writer is alive, and ends with the process.
func startPartial(path string, create func(parent, pattern string) (*os.File, error)) (*os.File, error) {
	RemoveStale(filepath.Dir(path))
	for {
		handle, err := create(filepath.Dir(path), partialPattern(path))
		if err != nil {
			return nil, err
		}
		// Where locks do not work, RemoveStale cannot take one either.
		_ = syscall.Flock(int(handle.Fd()), syscall.LOCK_SH)
		if _, err := os.Lstat(handle.Name()); !errors.Is(err, fs.ErrNotExist) {
			return handle, nil
		}
		_ = handle.Close() // Another writer removed it just before it was locked.
	}
}

// RemoveStale removes the partial files and folders that killed writers have left in dir.
// They may be large, and may hold secrets.
func RemoveStale(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if !partialName.MatchString(entry.Name()) || !entry.IsDir() && !entry.Type().IsRegular() {
			continue
		}
		handle, err := os.Open(filepath.Join(dir, entry.Name()))
		if err != nil {
			continue
		}
		if syscall.Flock(int(handle.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil {
			_ = os.RemoveAll(handle.Name())
		}
		_ = handle.Close()
	}
}
