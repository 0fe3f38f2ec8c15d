package clusterdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"
)

// lock keeps two commands from each rewriting a file without the other's change.
func (c *Cluster) lock() (unlock func(), err error) {
	dir := flock.New(c.dir, flock.SetFlag(os.O_RDONLY))
	// NFS locks only what is open for writing, which a directory never is.
	err = dir.Lock()
	if err != nil && !errors.Is(err, unix.EBADF) && !errors.Is(err, unix.EISDIR) && !errors.Is(err, unix.ENOLCK) {
		return nil, fmt.Errorf("cannot lock %s: %w", c.dir, err)
	}
	return func() { _ = dir.Close() }, nil
}

// absent is false for a path that cannot be looked at, so that reading it says why.
func absent(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}
