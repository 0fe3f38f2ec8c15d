package build

import (
	"cmp"
	"context"
	"os"

	"imgbuild/pkg/internal/build/debian"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/progress"
	"imgbuild/pkg/nodeconfig"
)

// Tools returns the build tools' tree, for a command that builds no OS. They are those of the lock
// file if there is one for Debian, so that a builder with no network has them.
func Tools(ctx context.Context, store *cache.Cache, lockFile string, display *progress.Display) (string, error) {
	builder := debian.Builder{Cache: store, Progress: display, Archive: &debian.Archive{Cache: store, Progress: display, Arch: arch}}
	if _, err := os.Stat(lock.DefaultFile); err == nil || lockFile != "" {
		if builder.Lock, err = lock.Read(cmp.Or(lockFile, lock.DefaultFile)); err != nil {
			return "", err
		}
	}
	if len(builder.Lock.Debian.Tools) == 0 {
		bp, err := Source{Role: nodeconfig.Worker}.load()
		if err != nil {
			return "", err
		}
		packages, err := (&session{blueprint: bp, cache: store, progress: display, archive: builder.Archive}).resolvePackages(ctx)
		if err != nil {
			return "", err
		}
		builder.Lock.Debian = packages.Debian
	}
	return builder.Tools(ctx)
}
