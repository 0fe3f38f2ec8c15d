package clusterdir

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"time"

	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/jsonfile"
)

const (
	// checkoutDir holds what is true of one checkout only. Git ignores it, so it never conflicts in a pull.
	checkoutDir = ".imgbuild"
	appliedFile = "applied.json"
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
	if err != nil || record.Version != formatVersion {
		return time.Time{}
	}
	if record.Branch != "" && record.Branch != c.branch(ctx) || record.Commit != "" && c.hasLeft(ctx, record.Commit) {
		return time.Time{}
	}
	return record.Time
}

// SaveLastApplied stores what LastApplied returns.
func (c Checkout) SaveLastApplied(ctx context.Context, pushed time.Time) error {
	text, err := json.Marshal(appliedRecord{Version: formatVersion, Time: pushed, Branch: c.branch(ctx), Commit: c.head(ctx)})
	if err != nil {
		return err
	}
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
	return atomicfile.Write(filepath.Join(dir, appliedFile), append(text, '\n'), 0o644)
}
