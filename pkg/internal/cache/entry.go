package cache

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"imgbuild/internal/sys/atomicfile"
)

// patience is how long a caller waits for another without a word.
const patience = 5 * time.Second

// Key names an entry by all that went into it.
type Key string

// KeyOf digests the JSON form of inputs, so only exported fields count. A type that has
// no JSON form is a mistake in the program, and panics.
func KeyOf[T any](inputs T) Key {
	data, err := json.Marshal(inputs)
	if err != nil {
		panic(fmt.Sprintf("cache: %T cannot be a key: %v", inputs, err))
	}
	return Key(fmt.Sprintf("%x", sha256.Sum256(data)))
}

// Entry returns the folder for key. If there is none, it calls fill on an empty folder,
// which is moved into place if fill succeeds: nothing in it may record its own path.
// While one caller fills an entry, others wait for it.
//
// The entry serves only this very program, so key need not cover any code.
func (c *Cache) Entry(ctx context.Context, kind string, key Key, fill func(dir string) error) (string, error) {
	program, err := c.programDigest()
	if err != nil {
		return "", err
	}
	return c.LastingEntry(ctx, kind, KeyOf([]string{program, string(key)}), fill)
}

// LastingEntry is Entry for a folder that other builds of imgbuild use too. Its content must not
// depend on imgbuild's code.
func (c *Cache) LastingEntry(ctx context.Context, kind string, key Key, fill func(dir string) error) (string, error) {
	if dir, ok := c.Lookup(kind, key); ok {
		return dir, nil
	}
	for _, parent := range []string{entriesDir, locksDir} {
		if err := os.MkdirAll(c.path(parent, kind), 0o755); err != nil {
			return "", err
		}
	}
	lock := fileLock(c.path(locksDir, kind, string(key)))
	defer lock.Close()
	impatience := time.AfterFunc(patience, func() {
		if c.Waiting != nil {
			c.Waiting(kind)
		}
	})
	_, err := lock.TryLockContext(ctx, lockPollInterval)
	if impatience.Stop(); err != nil {
		return "", err
	}
	if dir, ok := c.Lookup(kind, key); ok {
		return dir, nil
	}
	dir := c.path(entriesDir, kind, string(key))
	if err := c.build(ctx, dir, fill); err != nil {
		return "", err
	}
	touch(lock.Path())
	return dir, nil
}

func (c *Cache) build(ctx context.Context, dir string, fill func(dir string) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	temp, remove, err := c.Scratch()
	if err != nil {
		return err
	}
	defer remove()
	filling, filled := context.WithCancel(ctx)
	go writeBehind(filling, temp)
	err = fill(temp)
	filled()
	if err != nil {
		return err
	}
	// A tool that is interrupted may stop early and still report success.
	if err := ctx.Err(); err != nil {
		return err
	}
	// A read-only folder cannot be moved to another parent.
	if err := os.Chmod(temp, 0o755); err != nil {
		return err
	}
	if err := syncTree(temp); err != nil {
		return err
	}
	if err := os.Rename(temp, dir); err != nil {
		return err
	}
	return atomicfile.Sync(filepath.Dir(dir))
}

// Lookup returns the folder for key, if it has been built.
func (c *Cache) Lookup(kind string, key Key) (dir string, ok bool) {
	dir = c.path(entriesDir, kind, string(key))
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return "", false
	}
	touch(c.path(locksDir, kind, string(key)))
	return dir, true
}

// Remove drops an entry, if there is one. Unlike cleaning it does not mind other builds,
// so it suits small entries that are read at once.
func (c *Cache) Remove(kind string, key Key) error {
	return c.discard(c.path(entriesDir, kind, string(key)))
}

// touch records a use. Without it the item is only pruned sooner.
func touch(path string) {
	now := time.Now()
	_ = os.Chtimes(path, now, now)
}
