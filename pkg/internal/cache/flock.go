package cache

import (
	"context"
	"os"
	"time"

	"github.com/gofrs/flock"
)

// lockPollInterval paces waiting for a lock: a blocking flock cannot be cancelled.
const lockPollInterval = 25 * time.Millisecond

func fileLock(path string) *flock.Flock {
	return flock.New(path, flock.SetFlag(os.O_RDWR|os.O_CREATE), flock.SetPermissions(0o644))
}

func folderLock(path string) *flock.Flock { return flock.New(path, flock.SetFlag(os.O_RDONLY)) }

// HoldFolder waits until no other imgbuild writes to a folder outside the cache. Where the
// filesystem has no locks, it goes on without.
func HoldFolder(ctx context.Context, path string) (release func(), err error) {
	lock := folderLock(path)
	if locked, _ := lock.TryLockContext(ctx, lockPollInterval); !locked {
		return func() {}, ctx.Err()
	}
	return func() { _ = lock.Close() }, nil
}
