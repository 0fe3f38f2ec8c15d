package cache

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// lockPollInterval paces waiting for a lock: a blocking flock cannot be cancelled.
const lockPollInterval = 25 * time.Millisecond

func openLockFile(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o644)
}

// tryLock takes a lock that lasts until the file is closed, unless another holds it.
func tryLock(file *os.File, how int) (bool, error) {
	switch err := unix.Flock(int(file.Fd()), how|unix.LOCK_NB); {
	case err == nil:
		return true, nil
	case errors.Is(err, unix.EWOULDBLOCK):
		return false, nil
	default:
		return false, fmt.Errorf("lock %s: %w", file.Name(), err)
	}
}

func waitLock(ctx context.Context, file *os.File, how int) error {
	for {
		if locked, err := tryLock(file, how); locked || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(lockPollInterval):
		}
	}
}

// HoldFolder waits until no other imgbuild writes to a folder outside the cache. Where the
// filesystem has no locks, it goes on without.
func HoldFolder(ctx context.Context, path string) (release func(), err error) {
	dir, err := os.Open(path)
	if err != nil {
		return func() {}, ctx.Err()
	}
	_ = waitLock(ctx, dir, unix.LOCK_EX)
	if err := ctx.Err(); err != nil {
		_ = dir.Close()
		return nil, err
	}
	return func() { _ = dir.Close() }, nil
}
