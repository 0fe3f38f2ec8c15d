package clusterdir

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"

	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/jsonfile"
)

const (
	// checkoutDir holds what is true of one checkout only. Git ignores it, so it never conflicts in a pull.
	checkoutDir = ".imgbuild"
	appliedFile = "applied.json"
	sticksFile  = "sticks.json"
	// keptSticks is more than a site gets between two applies from elsewhere.
	keptSticks = 100
)

// appliedRecord names the newest push that a checkout has made, or was up to date with.
type appliedRecord struct {
	Version int       `json:"version"`
	Time    time.Time `json:"time"`
	// Branch and Commit are empty outside git.
	Branch string `json:"branch,omitempty"`
	Commit string `json:"commit,omitempty"`
}

// Checkout is the directory as one working copy: its git history, and the last push that it has seen.
type Checkout struct{ *Cluster }

// Checkout returns the directory as a working copy.
func (c *Cluster) Checkout() Checkout { return Checkout{c} }

// LastApplied returns the time of the newest push that this checkout is known to include, or zero.
// A record that is damaged, or from another git branch or a later commit, proves nothing and is ignored.
func (c Checkout) LastApplied(ctx context.Context) time.Time {
	var record appliedRecord
	err := jsonfile.Read(filepath.Join(c.dir, checkoutDir, appliedFile), &record)
	if err != nil || !c.includes(ctx, record) {
		return time.Time{}
	}
	return record.Time
}

func (c Checkout) includes(ctx context.Context, record appliedRecord) bool {
	return record.Version == formatVersion && (record.Branch == "" || record.Branch == c.branch(ctx)) && (record.Commit == "" || !c.hasLeft(ctx, record.Commit))
}

// SaveLastApplied stores what LastApplied returns.
func (c Checkout) SaveLastApplied(ctx context.Context, pushed time.Time) error {
	return writeRecord(c, appliedFile, c.recordOf(ctx, pushed))
}

func (c Checkout) recordOf(ctx context.Context, when time.Time) appliedRecord {
	return appliedRecord{Version: formatVersion, Time: when, Branch: c.branch(ctx), Commit: c.head(ctx)}
}

func (c Checkout) sticks() (all []appliedRecord) {
	_ = jsonfile.Read(filepath.Join(c.dir, checkoutDir, sticksFile), &all) // Most checkouts have written none.
	return all
}

// HasWrittenStick reports whether a push of that time is from a stick of this checkout's.
func (c Checkout) HasWrittenStick(ctx context.Context, pushed time.Time) bool {
	return slices.ContainsFunc(c.sticks(), func(record appliedRecord) bool { return record.Time.Equal(pushed) && c.includes(ctx, record) })
}

// NewStick records a stick, and returns its time. That is after every push and stick that the checkout knows of.
func (c Checkout) NewStick(ctx context.Context) (time.Time, error) {
	all, latest := c.sticks(), c.LastApplied(ctx)
	if len(all) > 0 && all[len(all)-1].Time.After(latest) {
		latest = all[len(all)-1].Time
	}
	now := slices.MaxFunc([]time.Time{time.Now(), latest.Add(time.Millisecond)}, time.Time.Compare).UTC()
	return now, writeRecord(c, sticksFile, append(all[max(0, len(all)-keptSticks):], c.recordOf(ctx, now)))
}

func writeRecord[T any](c Checkout, name string, record T) error {
	dir := filepath.Join(c.dir, checkoutDir)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := c.HandOver(dir); err != nil {
		return err
	}
	if err := atomicfile.Write(filepath.Join(dir, ignoreFile), []byte("*\n"), 0o644); err != nil {
		return err
	}
	return jsonfile.Write(filepath.Join(dir, name), record, 0o644)
}
