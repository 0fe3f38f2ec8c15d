package admin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/text/problem"
)

// RestoreOptions say what to restore.
type RestoreOptions struct {
	// File is a snapshot or a backup. Backup takes its place, and is a name or LatestBackup.
	File, Backup string
	// Without names the control planes that are lost, and so cannot be stopped.
	Without []string
	// Timeout bounds the wait for all to serve again.
	Timeout time.Duration
	// Confirm gets the name of what is restored, and those of the control planes whose data will be replaced.
	Confirm func(from string, controlPlanes []string) error
}

// Restoration is what Restore has done.
type Restoration struct {
	// From names the file or the backup.
	From          string   `json:"from"`
	ControlPlanes []string `json:"controlPlanes"`
	// Revoked counts the machines, keys and certificates that stay shut out.
	Revoked int `json:"revoked"`
	// ApplyDue says that the directory differs from the restored cluster.
	ApplyDue bool     `json:"applyDue"`
	Notes    []string `json:"notes,omitempty"`
}

// Restore stops every control plane and starts the cluster again from a snapshot. No
// revocation is undone. After an interruption it can be run again.
func (b Backups) Restore(ctx context.Context, options RestoreOptions) (Restoration, error) {
	check := newSnapshotCheck(b.api.CAs(), b.api.FormerCAs()...)
	path, from, remove, err := b.snapshotFor(ctx, options)
	defer remove()
	if err != nil {
		return Restoration{}, err
	}
	file, err := b.openSnapshot(ctx, path, check)
	if err != nil {
		return Restoration{}, err
	}
	defer file.Close()
	ledger, err := b.ownLedger()
	if err != nil {
		return Restoration{}, err
	}
	all, c, err := b.reachControlPlanes(ctx)
	if err != nil {
		return Restoration{}, err
	}
	members, err := takingPart(all, options.Without)
	if err != nil {
		return Restoration{}, err
	}
	if ledger, err = b.gatherLedgers(ctx, members, ledger.Merge(c.ledger)); err != nil {
		return Restoration{}, err
	}
	keys, err := b.keysForRestore(members, check)
	if err != nil {
		return Restoration{}, problem.At(from, 0, "", err)
	}
	if err := options.Confirm(from, namesOf(members)); err != nil {
		return Restoration{}, err
	}
	// Saved now, what only the API knows outlasts an interruption.
	if err := b.saveLedger(ledger); err != nil {
		return Restoration{}, fmt.Errorf("the cluster is unchanged: %w", err)
	}
	if err := b.stage(ctx, members[0], file); err != nil {
		return Restoration{}, fmt.Errorf("the cluster is unchanged: %w", err)
	}

	if ledger, err = b.replaceData(ctx, members, ledger, keys); err != nil {
		b.say("The restore is unfinished, and control planes stay stopped until it is: run the same command again.")
		return Restoration{}, err
	}
	if err := b.awaitRestored(ctx, members, ledger, options.Timeout); err != nil {
		return Restoration{}, fmt.Errorf("%w: the control planes have their orders and go on; see 'imgbuild cluster status'", err)
	}
	notes := append(b.endRestoredTokens(ctx, check, options.Timeout), b.encryptRestored(ctx, members, keys, options.Timeout)...)
	result := b.reportRestored(ctx, members, ledger, options.Without)
	result.From, result.Notes = from, append(result.Notes, notes...)
	return result, nil
}

// openSnapshot returns the file at its start, if it is a whole snapshot of this cluster.
func (b Backups) openSnapshot(ctx context.Context, path string, check *snapshotCheck) (*os.File, error) {
	switch info, err := os.Stat(path); {
	case err != nil:
		return nil, problem.Problem{File: path, Cause: errors.Unwrap(err).Error(), Remedy: "name a file from 'imgbuild cluster snapshot'"}
	case !info.Mode().IsRegular():
		return nil, problem.Problem{File: path, Cause: "it is not a regular file", Remedy: "name a file from 'imgbuild cluster snapshot'"}
	case info.Size() > maxSnapshotSize:
		return nil, problem.At(path, 0, "", errTooLarge)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	if _, err = io.Copy(check, file); err == nil {
		err = check.verdict()
	}
	if err == nil {
		_, err = file.Seek(0, io.SeekStart)
	}
	if err != nil {
		_ = file.Close()
		return nil, problem.At(path, 0, "", err)
	}
	return file, nil
}

// takingPart returns the control planes to restore. One that runs on with the old data would
// be a second cluster, so each must answer unless the operator has given it up.
func takingPart(all []ControlPlane, without []string) ([]ControlPlane, error) {
	var problems problem.List
	for _, name := range without {
		_, err := pick(all, name)
		problems.Add(err)
	}
	for _, c := range all {
		switch givenUp := slices.Contains(without, c.Name); {
		case givenUp && c.answers():
			problems.Add(problem.New(c.Name+" answers, and would run on with the old data", "leave it out of --without, or switch it off"))
		case !givenUp && !c.answers():
			problems.Add(problem.New(fmt.Sprintf("%s does not answer (%s)", c.Name, c.Unreachable),
				"switch it on, or if it is lost for good give --without "+c.Name))
		}
	}
	return filterControlPlanes(all, ControlPlane.answers), problems.Err()
}

func (b Backups) stage(ctx context.Context, first ControlPlane, snapshot io.Reader) error {
	b.say("Sending the snapshot to %s", first.Name)
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	return failureOf(first, b.members.StageSnapshot(ctx, first.Address, io.NopCloser(snapshot)))
}

// replaceData gives no order to restore until all have stopped. It returns the final ledger.
func (b Backups) replaceData(ctx context.Context, members []ControlPlane, ledger clusterstate.Revocations, keys restoreKeys) (clusterstate.Revocations, error) {
	b.say("Stopping %s", list(namesOf(members)))
	failures := make([]error, len(members))
	var group sync.WaitGroup
	for i, member := range members {
		group.Go(func() { failures[i] = order(ctx, member, b.members.Stop) })
	}
	group.Wait()
	if err := errors.Join(failures...); err != nil {
		return ledger, err
	}
	if err := keys.deliver(ctx, members); err != nil {
		return ledger, err
	}
	ledger, err := b.gatherLedgers(ctx, members, ledger)
	if err != nil {
		return ledger, err
	}
	b.say("Restoring on %s", members[0].Name)
	restore := memberapi.Restore{From: members[0].Name, Revocations: ledger, Time: time.Now().Unix()}
	for _, member := range members {
		if err := order(ctx, member, func(ctx context.Context, host string) error { return b.members.Restore(ctx, host, restore) }); err != nil {
			return ledger, err
		}
	}
	return ledger, nil
}
