package cache

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"imgbuild/internal/sys/filesum"
	"imgbuild/internal/text/problem"
)

// settleTime exceeds the coarsest file clock. A file younger than this could change
// again and keep its times, so its digest is not remembered.
const settleTime = 2 * time.Second

// fileState changes whenever a file's content does.
type fileState struct {
	Device, Inode     uint64
	Size              int64
	Modified, Changed int64
}

// Digest returns the SHA-256 of a file. It reads the file only if it has changed since the
// last time.
func (c *Cache) Digest(path string) (string, error) {
	// Every use of a blob, by any build, moves its ctime, which would look like a change.
	if name := filepath.Base(path); path == c.path(blobsDir, name) {
		if _, ok := c.Blob(name); ok {
			return name, nil
		}
	}
	return c.digestAt(path, time.Now())
}

func (c *Cache) digestAt(path string, now time.Time) (string, error) {
	before, err := stateOf(path)
	if err != nil {
		return "", err
	}
	memo := c.path(digestsDir, string(KeyOf(before)))
	if known, err := os.ReadFile(memo); err == nil && sha256Pattern.Match(known) {
		touch(memo)
		return string(known), nil
	}
	digest, err := filesum.OfFile(context.Background(), path)
	if err != nil {
		return "", err
	}
	if after, err := stateOf(path); err != nil || after != before {
		return "", problem.Errorf("%s changed while it was read", path).WithRemedy("try again")
	}
	if now.Sub(time.Unix(0, before.Changed)) > settleTime {
		// A memo that is lost or cut short is only a miss.
		_ = os.WriteFile(memo, []byte(digest), 0o644)
	}
	return digest, nil
}

func stateOf(path string) (fileState, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return fileState{}, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return fileState{}, fmt.Errorf("%s is not a regular file", path)
	}
	return fileState{stat.Dev, stat.Ino, stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano()}, nil
}
