package cache

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/wait"

	"imgbuild/internal/sys/atomicfile"
)

// writeBehind has the disk take the files at the top of dir while they grow, which leaves
// syncTree little to wait for.
func writeBehind(ctx context.Context, dir string) {
	wait.UntilWithContext(ctx, func(context.Context) {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if !entry.Type().IsRegular() {
				continue
			}
			if file, err := os.Open(filepath.Join(dir, entry.Name())); err == nil {
				_ = unix.SyncFileRange(int(file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE) // It is only a hint.
				_ = file.Close()
			}
		}
	}, 100*time.Millisecond)
}

// syncTree makes a tree durable. Syncing the whole filesystem waits for other programs'
// writes too, so a small tree is synced file by file.
func syncTree(root string) error {
	const smallTree = 64
	var paths []string
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if len(paths) > smallTree {
			return fs.SkipAll
		}
		if err == nil && (entry.IsDir() || entry.Type().IsRegular()) {
			paths = append(paths, path)
		}
		return err
	})
	if err == nil && len(paths) <= smallTree {
		err = syncEach(paths)
		if !errors.Is(err, fs.ErrPermission) {
			return err
		}
	}
	dir, err := os.Open(root)
	if err != nil {
		return err
	}
	defer dir.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(dir.Fd())))
}

func syncEach(paths []string) error {
	for _, path := range paths {
		if err := atomicfile.Sync(path); err != nil {
			return err
		}
	}
	return nil
}
