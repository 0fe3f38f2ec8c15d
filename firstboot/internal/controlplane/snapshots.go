package controlplane

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"imgbuild/firstboot/internal/controlplane/etcd"
	"imgbuild/internal/sys/atomicfile"
)

const (
	snapshotDir   = "/var/lib/imgbuild/snapshots"
	keptSnapshots = 3
)

// SaveSnapshot keeps one of etcd on this machine, with that name.
func SaveSnapshot(ctx context.Context, name string) error {
	client, err := connectEtcd("/")
	if err == nil {
		err = saveSnapshot(ctx, client, name)
	}
	if err != nil {
		return fmt.Errorf("cannot save a snapshot of etcd in %s: %w", snapshotDir, err)
	}
	return nil
}

func saveSnapshot(ctx context.Context, client *etcd.Client, name string) error {
	if err := os.MkdirAll(snapshotDir, 0o700); err != nil {
		return err
	}
	err := atomicfile.Fill(filepath.Join(snapshotDir, name+".db"), 0o600, func(file *os.File) error {
		if _, err := client.KnownMembers(ctx, etcd.Local); err != nil {
			return etcd.DataDir.Snapshot(file)
		}
		return client.Snapshot(ctx, file)
	})
	if err == nil {
		dropOldSnapshots(name + ".db")
	}
	return err
}

// dropOldSnapshots spares the newest by name, since the clock may have been wrong. What it cannot
// remove costs only room.
func dropOldSnapshots(newest string) {
	entries, _ := os.ReadDir(snapshotDir)
	entries = slices.DeleteFunc(entries, func(entry os.DirEntry) bool {
		return entry.Name() == newest || !strings.Contains(entry.Name(), "kubernetes-")
	})
	written := func(entry os.DirEntry) time.Time {
		if info, err := entry.Info(); err == nil && strings.HasSuffix(entry.Name(), ".db") {
			return info.ModTime()
		}
		return time.Time{}
	}
	slices.SortFunc(entries, func(a, b os.DirEntry) int { return written(b).Compare(written(a)) })
	for _, entry := range entries[min(len(entries), keptSnapshots-1):] {
		_ = os.Remove(filepath.Join(snapshotDir, entry.Name()))
	}
}
