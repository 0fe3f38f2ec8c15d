package cache

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"

	"imgbuild/internal/text/problem"
)

// ErrInUse is the refusal to clean under a running build.
var ErrInUse = problem.New("another imgbuild is using the cache", "try again when it has finished")

// Usage is the disk space that one kind of item takes.
type Usage struct {
	Kind  string `json:"kind"`
	Items int    `json:"items"`
	Bytes int64  `json:"bytes"`
}

// item is a unit of removal.
type item struct {
	kind, path string
	// lock is an entry's lock file.
	lock string
	used time.Time
}

// Measure returns the cache's content by kind. It changes nothing.
func Measure() ([]Usage, error) {
	root, err := Path()
	if err != nil {
		return nil, err
	}
	items, err := (&Cache{root: root}).items()
	return measure(items), err
}

// Prune removes what was last used before the given time, and returns what that was.
func Prune(ctx context.Context, before time.Time) ([]Usage, error) {
	return removeItems(ctx, func(it item) bool { return it.used.Before(before) })
}

// Clean removes everything, and returns what that was.
func Clean(ctx context.Context) ([]Usage, error) {
	return removeItems(ctx, func(item) bool { return true })
}

func removeItems(ctx context.Context, chosen func(item) bool) ([]Usage, error) {
	root, err := Path()
	if err != nil {
		return nil, err
	}
	c, err := open(root, func(use *flock.Flock) error {
		locked, err := use.TryLock()
		if err == nil && !locked {
			return ErrInUse
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	defer c.Close()

	items, err := c.items()
	if err != nil {
		return nil, err
	}
	items = slices.DeleteFunc(items, func(it item) bool { return it.kind == workDir || !chosen(it) })
	removed := measure(items)
	for _, it := range items {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if err := c.discard(it.path); err != nil {
			return nil, err
		}
		if it.lock != "" {
			_ = os.Remove(it.lock)
		}
	}
	return removed, nil
}

func (c *Cache) items() ([]item, error) {
	var items []item
	var failures []error
	each := func(dir string, visit func(path string, info fs.FileInfo)) {
		entries, err := os.ReadDir(dir)
		if !errors.Is(err, fs.ErrNotExist) {
			failures = append(failures, err)
		}
		for _, entry := range entries {
			if info, err := entry.Info(); err == nil { // else a build has just moved it
				visit(filepath.Join(dir, entry.Name()), info)
			}
		}
	}
	each(c.path(blobsDir), func(path string, info fs.FileInfo) {
		items = append(items, item{kind: blobsDir, path: path, used: time.Unix(statOf(info).Atim.Unix())})
	})
	for _, kind := range []string{digestsDir, workDir} {
		each(c.path(kind), func(path string, info fs.FileInfo) {
			items = append(items, item{kind: kind, path: path, used: info.ModTime()})
		})
	}
	each(c.path(entriesDir), func(dir string, kind fs.FileInfo) {
		each(dir, func(path string, info fs.FileInfo) {
			it := item{kind: kind.Name(), path: path, lock: c.path(locksDir, kind.Name(), info.Name())}
			if lock, err := os.Stat(it.lock); err == nil {
				it.used = lock.ModTime()
			}
			items = append(items, it)
		})
	})
	each(c.root, func(path string, info fs.FileInfo) {
		if info.IsDir() && info.Name() != layout && layoutPattern.MatchString(info.Name()) {
			items = append(items, item{kind: "other releases", path: path, used: info.ModTime()})
		}
	})
	return items, errors.Join(failures...)
}

// measure sums the blocks in use. A file with several links counts once.
func measure(items []item) []Usage {
	slices.SortStableFunc(items, func(a, b item) int { return strings.Compare(a.kind, b.kind) })
	usage := []Usage{}
	seen := map[uint64]bool{}
	for _, it := range items {
		if len(usage) == 0 || usage[len(usage)-1].Kind != it.kind {
			usage = append(usage, Usage{Kind: it.kind})
		}
		kind := &usage[len(usage)-1]
		kind.Items++
		_ = filepath.WalkDir(it.path, func(path string, _ fs.DirEntry, _ error) error {
			if info, err := os.Lstat(path); err == nil && !seen[statOf(info).Ino] {
				seen[statOf(info).Ino] = true
				kind.Bytes += statOf(info).Blocks * 512
			}
			return nil
		})
	}
	return usage
}

func statOf(info fs.FileInfo) *syscall.Stat_t { return info.Sys().(*syscall.Stat_t) }
