package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/text/problem"
)

// deliverLedger returns once each of the control planes denies all that the ledger revokes.
func (a Access) deliverLedger(ctx context.Context, controlPlanes []ControlPlane, ledger clusterstate.Revocations) error {
	failures := make([]error, len(controlPlanes))
	var group sync.WaitGroup
	for i, c := range controlPlanes {
		group.Go(func() {
			failures[i] = order(ctx, c, func(ctx context.Context, host string) error {
				return explainOldRelease(a.members.AddRevocations(ctx, host, ledger))
			})
		})
	}
	group.Wait()
	return errors.Join(failures...)
}

// explainOldRelease knows the answer of a member port that can only return its revocations.
func explainOldRelease(err error) error {
	if errors.Is(err, memberapi.Refusal(http.StatusText(http.StatusMethodNotAllowed))) {
		return problem.New("its release cannot deny a certificate", "upgrade the control planes with 'imgbuild upgrade apply'")
	}
	return err
}

// silentNotes has a sentence for each control plane that a ledger could not be delivered to.
func silentNotes(controlPlanes []ControlPlane) (notes []string) {
	for _, c := range controlPlanes {
		if !c.answers() {
			const format = "%s did not confirm this (%s). It gets the revocation when it reaches the API or another control plane."
			notes = append(notes, plain(fmt.Sprintf(format, c.Name, c.Unreachable)))
		}
	}
	return notes
}
