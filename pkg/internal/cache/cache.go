// Package cache keeps downloads and built stages, keyed by content.
//
// Everything is made in a work folder of the process and renamed into place when whole,
// so a process may die at any point. All locks are flocks, which die with it.
//
//	imgbuild/lock                    shared by builds, exclusive while cleaning
//	imgbuild/v1/blobs/SHA256         files
//	imgbuild/v1/entries/KIND/KEY     folders
//	imgbuild/v1/locks/KIND/KEY       held while an entry is built; its mtime is the last use
//	imgbuild/v1/digests/KEY          remembered digests of files outside the cache, and receipts for outputs
//	imgbuild/v1/work/RANDOM          one for each open Cache, which locks it
package cache

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"sync"

	"github.com/gofrs/flock"

	"imgbuild/internal/text/problem"
)

// layout names the version of the folder structure.
const layout = "v1"

var layoutPattern = regexp.MustCompile(`^v[0-9]+$`)

const (
	blobsDir   = "blobs"
	entriesDir = "entries"
	locksDir   = "locks"
	digestsDir = "digests"
	workDir    = "work"
)

// Cache is the user's cache. The paths that it returns stay valid until Close, and their
// content must not be changed. It is safe for concurrent use.
type Cache struct {
	// Waiting, if set, is told when another caller has been filling a wanted entry for a while.
	Waiting func(kind string)

	root      string
	use, work *flock.Flock
	// programDigest is the SHA-256 of the running program.
	programDigest func() (string, error)
}

// Open opens the cache, making it if need be, and sweeps what dead processes left.
func Open() (*Cache, error) {
	root, err := Path()
	if err != nil {
		return nil, err
	}
	c, err := open(root, (*flock.Flock).RLock)
	if err != nil {
		return nil, problem.Errorf("cannot use the cache (%w)", err).WithRemedy("set XDG_CACHE_HOME to a folder that you can write")
	}
	return c, nil
}

// Path is where the cache is, whether or not it exists.
func Path() (string, error) {
	base, err := os.UserCacheDir()
	if err != nil {
		return "", problem.Errorf("there is no place for the cache (%w)", err).WithRemedy("set XDG_CACHE_HOME to an absolute path")
	}
	return filepath.Abs(filepath.Join(base, "imgbuild"))
}

func open(root string, lock func(use *flock.Flock) error) (*Cache, error) {
	// Private, because built trees hold setuid programs.
	if err := os.MkdirAll(root, 0o700); err != nil {
		return nil, err
	}
	use := fileLock(filepath.Join(root, "lock"))
	c := &Cache{root: root, use: use}
	c.programDigest = sync.OnceValues(func() (string, error) { return c.Digest("/proc/self/exe") })
	err := lock(use)
	if err == nil {
		err = c.startWork()
	}
	if err != nil {
		_ = use.Close()
		return nil, err
	}
	return c, nil
}

// Dir is the cache's top folder.
func (c *Cache) Dir() string { return c.root }

// Close removes this process's scratch folders and lets the cache be cleaned.
func (c *Cache) Close() error {
	return errors.Join(removeTree(c.work.Path()), c.work.Close(), c.use.Close())
}

func (c *Cache) path(elements ...string) string {
	return filepath.Join(c.root, layout, filepath.Join(elements...))
}
