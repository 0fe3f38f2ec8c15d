package backups

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"imgbuild/internal/api/backup"
	"imgbuild/internal/api/backup/bucket"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
)

// place is somewhere else that the Spec sends backups to. send can be repeated, and drops those past the limits.
type place struct {
	name string
	send func(ctx context.Context, spec clusterspec.Spec, made backup.Backup) error
}

func placesOf(spec clusterspec.Spec) (places []place) {
	if spec.Backups.Folder != "" {
		places = append(places, place{spec.Backups.Folder, sendToFolder})
	}
	if spec.Backups.S3.URL != "" {
		places = append(places, place{bucket.Place, sendToBucket})
	}
	return places
}

func sendToFolder(_ context.Context, spec clusterspec.Spec, made backup.Backup) error {
	settings, dir := spec.Backups.WithDefaults(), spec.BackupFolder()
	// With its disk unplugged, a mount point is a folder on the machine's own.
	var own, theirs unix.Stat_t
	if unix.Stat(backup.Dir, &own) != nil || unix.Stat(settings.Folder, &theirs) != nil || own.Dev == theirs.Dev {
		return problem.New("it is no folder on another disk or a share", "mount one there")
	}
	if !fileio.Exists(dir, made.Name) {
		if err := cmp.Or(os.MkdirAll(dir, 0o700), atomicfile.Copy(filepath.Join(dir, made.Name), filepath.Join(backup.Dir, made.Name), 0o600)); err != nil {
			return err
		}
	}
	return backup.Prune(dir, made, settings.Keep, settings.MaxSize)
}

func sendToBucket(ctx context.Context, spec clusterspec.Spec, made backup.Backup) error {
	remote, err := bucket.Open(spec)
	if err != nil {
		return err
	}
	theirs, err := remote.List(ctx)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(theirs, func(b backup.Backup) bool { return b.Name == made.Name && b.Size == made.Size }) {
		file, err := os.Open(filepath.Join(backup.Dir, made.Name))
		if err != nil {
			return err
		}
		defer file.Close()
		if err := remote.Put(ctx, made, file); err != nil {
			return err
		}
	}
	settings := spec.Backups.WithDefaults()
	for _, old := range backup.Surplus(theirs, made, settings.Keep, settings.MaxSize) {
		if err := remote.Remove(ctx, old.Name); err != nil {
			return err
		}
	}
	return nil
}
