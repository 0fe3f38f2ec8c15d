package admin

import (
	"context"
	"fmt"
	"slices"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/records"
	"imgbuild/internal/text/problem"
)

// ledgerEdit returns a ledger with the operator's change. It may be called more than once.
type ledgerEdit func(clusterstate.Revocations) clusterstate.Revocations

func noEdit(ledger clusterstate.Revocations) clusterstate.Revocations { return ledger }

// ownLedger returns the directory's revocations, or none without a directory.
func (f *Fleet) ownLedger() (clusterstate.Revocations, error) {
	if f.directory == nil {
		return clusterstate.Revocations{}, nil
	}
	return f.directory.Revocations()
}

// editLedger merges the API's revocations with the directory's, edits them and stores both.
func (f *Fleet) editLedger(ctx context.Context, edit ledgerEdit) error {
	own, err := f.ownLedger()
	if err != nil {
		return err
	}
	merged, err := f.editClusterLedger(ctx, func(ledger clusterstate.Revocations) clusterstate.Revocations { return edit(ledger.Merge(own)) })
	if err != nil {
		return err
	}
	if err := f.saveLedger(merged); err != nil {
		return problem.Errorf("the cluster has the change, but the directory does not (%w)", err).
			WithRemedy("repair that, and 'imgbuild cluster apply' copies it there")
	}
	return nil
}

func (f *Fleet) editClusterLedger(ctx context.Context, edit ledgerEdit) (result clusterstate.Revocations, err error) {
	err = records.Edit(ctx, f.kube, clusterstate.RevocationsName, func(stored *records.Stored[clusterstate.Revocations]) error {
		result = edit(stored.Record)
		if stored.Exists() || !result.IsEmpty() {
			stored.Record = result
		}
		return nil
	})
	return result, f.api.Explain(err)
}

// saveLedger adds to the directory's revocations. It leaves the file alone if nothing is new.
func (f *Fleet) saveLedger(ledger clusterstate.Revocations) error {
	own, err := f.ownLedger()
	if err != nil || f.directory == nil || len(newRevocations(own, ledger)) == 0 {
		return err
	}
	return f.directory.SaveRevocations(own.Merge(ledger))
}

// ledgerChange is a new entry, the fingerprint of a newly revoked certificate, or the name of a newly revoked user.
type ledgerChange struct {
	entry             clusterstate.Revocation
	certificate, user string
}

// newRevocations returns what merging other would bring to ledger.
func newRevocations(ledger, other clusterstate.Revocations) []ledgerChange {
	var found []ledgerChange
	merged := ledger.Merge(other)
	for _, entry := range merged.Entries {
		known, isKnown := ledger.Find(entry.Subject)
		if !isKnown || known.Change != entry.Change || known.Lifted != entry.Lifted || !known.Time.Equal(entry.Time) {
			found = append(found, ledgerChange{entry: entry})
		}
	}
	for _, entry := range merged.Certificates {
		same := func(c clusterstate.RevokedCertificate) bool {
			return c.SHA256 == entry.SHA256 && c.ReplacedBy == entry.ReplacedBy
		}
		if !slices.ContainsFunc(ledger.Certificates, same) {
			found = append(found, ledgerChange{certificate: entry.SHA256})
		}
	}
	for _, user := range merged.Users {
		if !ledger.HoldsUser(user.Group()) {
			found = append(found, ledgerChange{user: user.Name})
		}
	}
	return found
}

func describeRevocation(change ledgerChange) string {
	switch {
	case change.certificate != "":
		return "certificate " + Short(change.certificate) + " is revoked"
	case change.user != "":
		return "user " + change.user + " is revoked"
	case change.entry.FleetKey != "":
		return "fleet key " + Short(change.entry.FleetKey) + " is revoked"
	case change.entry.Lifted:
		return change.entry.Node + " is readmitted"
	}
	return change.entry.Node + " is revoked"
}

func (f *Fleet) gatherLedgers(ctx context.Context, members []ControlPlane, ledger clusterstate.Revocations) (clusterstate.Revocations, error) {
	for _, member := range members {
		err := order(ctx, member, func(ctx context.Context, host string) error {
			theirs, err := f.members.Revocations(ctx, host)
			ledger = ledger.Merge(theirs)
			return err
		})
		if err != nil {
			return ledger, fmt.Errorf("cannot read the revocations of %w", err)
		}
	}
	return ledger, nil
}
