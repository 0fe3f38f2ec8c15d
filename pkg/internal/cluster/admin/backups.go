package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"imgbuild/internal/api/backup"
	"imgbuild/internal/api/backup/archive"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/envelope"
	"imgbuild/internal/sys/backoff"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/input/field"
)

// LatestBackup stands for the newest backup of the cluster's data.
const LatestBackup = "latest"

const (
	// Workers send their copies to a control plane that was imaged anew within copiesTimeout, and within copiesSpread of each other.
	copiesTimeout = 3 * time.Minute
	copiesSpread  = 20 * time.Second
)

// StoredBackup is one copy of a backup.
type StoredBackup struct {
	backup.Backup
	open func(context.Context) (io.ReadCloser, error)
}

// List returns the copies that the control planes and the bucket have, and each worker's newest, newest first.
// A place that does not answer is a note, unless none does.
func (b Backups) List(ctx context.Context) (all []StoredBackup, notes []string, _ error) {
	controlPlanes, c, reachErr := b.reachControlPlanes(ctx)
	all, notes = b.list(ctx, controlPlanes)
	all = withWorkersCopies(all, c)
	if reachErr != nil && len(all) > 0 {
		return all, append(notes, "These are only the bucket's: "+reachErr.Error()), nil
	}
	return all, notes, reachErr
}

// withWorkersCopies is only for showing them. A worker sends its copies when a control plane has none.
func withWorkersCopies(all []StoredBackup, c listing) []StoredBackup {
	for _, name := range unionOfKeys(c.nodes, nil) {
		if found, valid := backup.Parse(clusterstate.ReportIn(c.nodes[name].Annotations).Backup); valid {
			if i := slices.IndexFunc(all, func(s StoredBackup) bool { return s.Name == found.Name }); i >= 0 {
				found.Size = all[i].Size
			}
			found.Place = name
			all = append(all, StoredBackup{Backup: found})
		}
	}
	slices.SortStableFunc(all, newestFirst)
	return all
}

func newestFirst(a, b StoredBackup) int { return cmp.Compare(b.Name, a.Name) }

func (b Backups) list(ctx context.Context, controlPlanes []ControlPlane) (all []StoredBackup, notes []string) {
	ctx, cancel := context.WithTimeout(ctx, orderTimeout)
	defer cancel()
	for _, c := range controlPlanes {
		if !c.TakesOrders {
			notes = append(notes, plain(c.Name+" is left out: "+cmp.Or(c.Unreachable, "its release makes no backups")+"."))
			continue
		}
		theirs, err := b.members.Backups(ctx, c.Address)
		if err != nil {
			notes = append(notes, failureOf(c, err).Error()+".")
		}
		for _, told := range theirs {
			if found, valid := backup.Parse(told.Name); valid {
				found.Size, found.Place = told.Size, plain(told.Place)
				all = append(all, StoredBackup{found, func(ctx context.Context) (io.ReadCloser, error) {
					return b.members.Backup(ctx, c.Address, told.Name, told.Place)
				}})
			}
		}
	}
	inBucket, err := b.listBucket(ctx)
	if err != nil {
		notes = append(notes, plain("The bucket is left out: "+err.Error()+"."))
	}
	all = append(all, inBucket...)
	slices.SortStableFunc(all, newestFirst)
	// Each control plane lists a folder that they all mount.
	return slices.CompactFunc(all, func(a, b StoredBackup) bool { return a.Backup == b.Backup }), notes
}

func (b Backups) listBucket(ctx context.Context) (all []StoredBackup, _ error) {
	if b.directory == nil {
		return nil, nil
	}
	remote, err := b.directory.Bucket()
	if remote == nil || err != nil {
		return nil, err
	}
	theirs, err := remote.List(ctx)
	for _, found := range theirs {
		all = append(all, StoredBackup{found, func(ctx context.Context) (io.ReadCloser, error) { return remote.Get(ctx, found.Name) }})
	}
	return all, err
}

// findBackup returns the copies to try for a name or LatestBackup, best first.
func (b Backups) findBackup(ctx context.Context, name string, timeout time.Duration) ([]StoredBackup, error) {
	controlPlanes, _, err := b.reachControlPlanes(ctx)
	if err != nil {
		return nil, err
	}
	var foundings []string
	for _, c := range controlPlanes {
		if len(c.Foundings) > len(foundings) {
			foundings = c.Foundings
		}
	}
	all, notes := b.list(ctx, controlPlanes)
	isPresent := func(s StoredBackup) bool {
		return len(foundings) > 0 && s.Founding == backup.ShortFounding(foundings[0])
	}
	isNamed := func(s StoredBackup) bool { return s.Name == name }
	if !slices.ContainsFunc(all, isPresent) && !slices.ContainsFunc(all, isNamed) {
		b.say("No control plane has such a backup. Waiting up to %s for workers to send their copies", field.FormatDuration(min(timeout, copiesTimeout)))
		first := time.Now()
		for start := first; time.Since(start) < min(timeout, copiesTimeout) && (len(all) == 0 || time.Since(first) < copiesSpread) && backoff.Sleep(ctx, 2*time.Second); {
			if len(all) == 0 {
				first = time.Now()
			}
			all, notes = b.list(ctx, controlPlanes)
		}
	}
	for _, note := range notes {
		b.say("Warning: %s", note)
	}
	if name == LatestBackup {
		return latestOf(all, foundings)
	}
	if all = slices.DeleteFunc(all, func(s StoredBackup) bool { return !isNamed(s) }); len(all) == 0 {
		return nil, problem.New("there is no backup "+name, "see 'imgbuild cluster backups'")
	}
	return all, nil
}

// latestOf does not guess between two foundings. foundings are the cluster's own, and then those that restores have replaced.
func latestOf(all []StoredBackup, foundings []string) ([]StoredBackup, error) {
	for _, replaced := range foundings[min(1, len(foundings)):] {
		all = slices.DeleteFunc(all, func(s StoredBackup) bool { return s.Founding == backup.ShortFounding(replaced) })
	}
	if len(all) == 0 {
		return nil, problem.New("no control plane, worker or bucket has a backup", "check that a worker is on, or name a FILE")
	}
	if i := slices.IndexFunc(all, func(s StoredBackup) bool { return s.Founding != all[0].Founding }); i >= 0 {
		return nil, problem.Errorf("the cluster has been founded more than once, and the newest backups are %s and, from another founding, %s", all[0].Name, all[i].Name).
			WithRemedy("give one of them to --backup; after a control plane was imaged anew, the older has your data")
	}
	return all, nil
}

// unpackBackup writes the snapshot in the first copy that is whole, and returns that backup's name.
func (b Backups) unpackBackup(ctx context.Context, copies []StoredBackup, snapshot *os.File) (string, error) {
	if b.directory == nil {
		return "", problem.New("a backup is encrypted to the cluster directory", "give --cluster a directory that has secrets/")
	}
	keys, err := b.directory.EnvelopeKeys(backup.KeyPurpose)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	for i, stored := range copies {
		b.say("Reading %s (%s)", stored.Name, stored.Place)
		name, err := unpackCopy(ctx, stored, keys, snapshot)
		switch {
		case err == nil:
			return name, nil
		case i+1 < len(copies) && ctx.Err() == nil:
			b.say("Warning: it cannot be used, as %v", err)
		case errors.Is(err, envelope.ErrOtherKey):
			return "", problem.Errorf("%s: %w", stored.Name, err).WithRemedy("give --cluster the cluster's own directory, with its latest secrets/encryption.key")
		default:
			return "", problem.Errorf("%s is damaged, or cannot be read (%s)", stored.Name, plain(err.Error())).WithRemedy("see 'imgbuild cluster backups' for another")
		}
	}
	return "", errors.New("there is no backup")
}

func unpackCopy(ctx context.Context, stored StoredBackup, keys envelope.Keys, snapshot *os.File) (string, error) {
	content, err := stored.open(ctx)
	if err != nil {
		return "", err
	}
	defer content.Close()
	if err := snapshot.Truncate(0); err != nil {
		return "", err
	}
	name, err := archive.Unpack(io.NewOffsetWriter(snapshot, 0), keys, content)
	if err == nil && !stored.Time.IsZero() && name != stored.Name {
		err = fmt.Errorf("it was made as %.100q", name)
	}
	return name, err
}

// snapshotFor returns the path of the snapshot to restore, and its name for people. Call remove in any case.
func (b Backups) snapshotFor(ctx context.Context, options RestoreOptions) (path, name string, remove func(), err error) {
	remove = func() {}
	var copies []StoredBackup
	switch {
	case options.Backup != "":
		copies, err = b.findBackup(ctx, options.Backup, options.Timeout)
	case isBackupFile(options.File):
		open := func(context.Context) (io.ReadCloser, error) { return os.Open(options.File) }
		copies = []StoredBackup{{backup.Backup{Name: options.File, Place: "a file"}, open}}
	default:
		return options.File, options.File, remove, nil
	}
	if err != nil {
		return "", "", remove, err
	}
	// The file has no name, so not even a crash leaves the cluster's objects behind.
	snapshot, err := os.CreateTemp("", "imgbuild-snapshot-")
	if err != nil {
		return "", "", remove, err
	}
	if err = os.Remove(snapshot.Name()); err == nil {
		name, err = b.unpackBackup(ctx, copies, snapshot)
	}
	return fmt.Sprintf("/proc/self/fd/%d", snapshot.Fd()), plain(name), func() { _ = snapshot.Close() }, err
}

func isBackupFile(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	head, _ := io.ReadAll(io.LimitReader(file, int64(len(envelope.Magic))))
	return string(head) == envelope.Magic
}
