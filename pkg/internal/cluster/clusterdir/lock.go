package clusterdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// lock keeps two commands from each rewriting a file without the other's change.
func (c *Cluster) lock() (unlock func(), err error) {
	dir, err := os.Open(c.dir)
	if err != nil {
		return nil, err
	}
	// NFS locks only what is open for writing, which a directory never is.
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX); err != nil && !errors.Is(err, unix.EBADF) && !errors.Is(err, unix.ENOLCK) {
		_ = dir.Close()
		return nil, fmt.Errorf("cannot lock %s: %w", c.dir, err)
	}
	return func() { _ = dir.Close() }, nil
}

// absent is false for a path that cannot be looked at, so that reading it says why.
func absent(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}
