package admin

import (
	"context"
	"fmt"
	"time"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/memberapi"
)

// awaitRestored returns once all serve, and the API has the revocations.
func (b Backups) awaitRestored(ctx context.Context, members []ControlPlane, ledger clusterstate.Revocations, timeout time.Duration) error {
	return b.await(ctx, timeout, func(ctx context.Context) (string, error) {
		for _, member := range b.askAgain(ctx, members) {
			if !member.Serving || member.Phase != memberapi.Member {
				return member.Name + " to serve (" + member.Summary() + ")", nil
			}
		}
		ctx, cancel := context.WithTimeout(ctx, quickTimeout)
		defer cancel()
		_, err := b.editClusterLedger(ctx, ledger.Merge)
		return pendingOn(err), nil
	})
}

func (b Backups) reportRestored(ctx context.Context, members []ControlPlane, ledger clusterstate.Revocations, without []string) Restoration {
	result := Restoration{ControlPlanes: namesOf(members), Revoked: len(ledger.Certificates) + len(ledger.Users)}
	note := func(format string, args ...any) {
		result.Notes = append(result.Notes, plain(fmt.Sprintf(format, args...)))
	}
	for _, entry := range ledger.Entries {
		if !entry.Lifted {
			result.Revoked++
		}
	}
	if len(without) > 0 {
		note("Never start %s with the old data: re-image first.", list(without))
	}
	if b.directory == nil {
		note("The cluster has the settings of the snapshot again. 'imgbuild cluster apply --dry-run' shows whether the directory differs.")
		return result
	}
	if err := b.saveLedger(ledger); err != nil {
		note("The directory lacks some revocations: %v.", err)
	}
	plan, err := b.Applier().Plan(ctx)
	switch {
	case err != nil:
		note("Could not compare the directory with the restored cluster: %v.", err)
	case len(plan.Changes)+len(plan.Refused) > 0:
		result.ApplyDue = true
		note("The cluster has the settings of the snapshot again, and the directory differs: run 'imgbuild cluster apply'.")
	}
	return result
}
