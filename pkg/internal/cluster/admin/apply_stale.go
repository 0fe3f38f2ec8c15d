package admin

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/pkg/internal/cluster/clusterdir"
)

// SearchedCommits bounds the search of a checkout's git history.
const SearchedCommits = 200

// Undo is a change that would overwrite the work of a push that the checkout has not seen.
type Undo struct {
	Change
	// By and Time are those of that push.
	By   string    `json:"by"`
	Time time.Time `json:"time"`
}

// staleCheck finds the changes that come from an outdated checkout, and not from an edit. A checkout may change an
// item only if it has had the cluster's present value: at one of its own applies, or in a commit.
type staleCheck struct {
	directory *clusterdir.Cluster
	running   clusterspec.Spec
	// commits are the checkout's commits, newest first.
	commits []string
	// differences caches the items in which a commit differs from running. It has nil for one that does not compile.
	differences map[string]map[string]bool
}

// findUndos returns the changes of e that would undo somebody's work.
func findUndos(ctx context.Context, directory *clusterdir.Cluster, e edit, changes []Change) []Undo {
	check := staleCheck{
		directory: directory, running: e.old,
		commits: directory.Checkout().Commits(ctx, SearchedCommits), differences: map[string]map[string]bool{},
	}
	pushes, unrecorded := e.listing.spec.history(), e.listing.spec.unrecorded()
	lastApplied := directory.Checkout().LastApplied(ctx)
	var edited map[string]bool
	if unrecorded.After(lastApplied) {
		edited = check.editedSince(ctx, unrecorded, e.next)
	}
	stored := objects(e.old.Manifests)
	var undos []Undo
	for _, change := range changes {
		p, recorded := lastToChange(pushes, change)
		switch {
		case change.item == firstSetups, change.item == endpointItem && e.old.Move.Step != "", change.item == moveItem, strings.HasPrefix(change.item, releaseKeyItem), strings.HasPrefix(change.item, fleetKeyItem) && change.Action == Add:
			// These only add what the cluster lacks.
		case change.Action == Remove && clusterspec.IsSkippedHook([]byte(stored[change.item].content)):
			// An earlier release pushed it. No checkout has it now.
		case recorded && directory.Checkout().HasWrittenStick(ctx, p.Time):
		case recorded && p.Time.After(lastApplied) && !check.hasHad(ctx, check.commitsSince(p), change.item):
			undos = append(undos, Undo{Change: change, By: plain(p.By), Time: p.Time})
		case !recorded && edited != nil && !edited[change.item] && !check.hasHad(ctx, check.commits, change.item):
			undos = append(undos, Undo{Change: change, By: "an image or an earlier release", Time: unrecorded})
		}
	}
	return undos
}

// editedSince returns the items that the checkout has changed since a time, or nil if git cannot tell.
func (s staleCheck) editedSince(ctx context.Context, when time.Time, next clusterspec.Spec) map[string]bool {
	commit := s.directory.Checkout().CommitBefore(ctx, when)
	if commit == "" {
		return nil
	}
	before, err := s.specAt(ctx, commit)
	if err != nil {
		return nil
	}
	return changedItems(before, next)
}

// hasHad reports whether one of the commits has the cluster's value of the item.
func (s staleCheck) hasHad(ctx context.Context, commits []string, item string) bool {
	return slices.ContainsFunc(commits, func(commit string) bool {
		differs := s.compare(ctx, commit)
		return differs != nil && !differs[item]
	})
}

func changedItems(old, next clusterspec.Spec) map[string]bool {
	return setOf(diff(old, next), func(change Change) string { return change.item })
}

// commitsSince leaves out older commits, which may have had the same value before somebody changed it and changed it back.
func (s staleCheck) commitsSince(p clusterstate.Push) []string {
	for i, commit := range s.commits {
		switch position := slices.Index(p.Commits, clusterstate.ShortCommit(commit)); {
		case position == 0:
			return s.commits[:i+1]
		case position > 0: // The push's own commit is missing here, or was rebased.
			return s.commits[:i]
		}
	}
	if len(p.Commits) == clusterstate.CommitsPerPush {
		return nil // The checkout is older than all of them.
	}
	return s.commits
}

func (s staleCheck) compare(ctx context.Context, commit string) map[string]bool {
	differs, known := s.differences[commit]
	if known {
		return differs
	}
	if spec, err := s.specAt(ctx, commit); err == nil {
		differs = changedItems(s.running, spec)
	}
	s.differences[commit] = differs
	return differs
}

func (s staleCheck) specAt(ctx context.Context, commit string) (clusterspec.Spec, error) {
	spec, err := s.directory.Checkout().SpecAt(ctx, commit)
	_ = keepCredentials(&spec, s.running) // A registry that the cluster lacks differs anyway.
	return spec, err
}

func staleError(undos []Undo) error {
	var lines strings.Builder
	for _, undo := range undos {
		fmt.Fprintf(&lines, "  %s (last applied by %s on %s)\n", undo.Change, undo.By, undo.Time.Format("2006-01-02 15:04 MST"))
	}
	return fmt.Errorf("nothing was pushed: this checkout is behind the cluster, and these changes would undo what was applied since:\n%s"+
		"Pull those edits (a shallow clone needs 'git fetch --unshallow') and apply again, or give --force to overwrite them", &lines)
}
