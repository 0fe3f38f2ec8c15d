package agent

import (
	"context"
	"fmt"
	"strings"
	"time"

	"imgbuild/firstboot/internal/status"
)

// underController reports whether the node's cluster runs imgbuild-controller.
func (a *agent) underController() bool { return a.isControlPlane() || a.state.Endpoint != "" }

// tendMissing is a step of a node whose certificate works, and which has no Node: it is new,
// it was revoked, or the cluster was restored to a time before it came.
func (a *agent) tendMissing(ctx context.Context) error {
	m, name := &a.member, a.state.Name
	if m.missingSince.IsZero() {
		m.missingSince = time.Now()
	}
	refusal, err := m.client.RegistrationRefusal(ctx, name)
	switch {
	case ctx.Err() != nil:
		return nil
	case err != nil:
		a.reportNode(ctx, nil, err)
		return nil
	case strings.Contains(refusal, "revoked"):
		m.revoked, m.tidied = true, false
		a.report.Set(status.Waiting, "%s is revoked: 'imgbuild nodes readmit %s' lets it back", name, name)
		return a.enrolAgain(ctx)
	case refusal != "":
		a.reportNode(ctx, nil, fmt.Errorf("the cluster refuses its Node: %s", refusal))
		return nil
	}
	// A kubelet registers once in its life.
	if m.registered || m.revoked || time.Since(m.missingSince) > patienceTicks*a.tick {
		m.registered, m.revoked, m.missingSince = false, false, time.Now()
		// The new Node may get another pod range, and takes the labels and taints of now.
		if err := a.stopKubelet(ctx); err != nil {
			return err
		}
		if err := a.runKubelet(ctx, m.identity.Access.Server); err != nil {
			return err
		}
	}
	a.reportNode(ctx, nil, nil)
	return nil
}

// enrolAgain looks for a way back in for a revoked worker, and leaves the state as it is
// until there is one.
func (a *agent) enrolAgain(ctx context.Context) error {
	if a.isControlPlane() {
		return nil
	}
	a.watch(ctx, true)
	// A token that does not go through enrolment would only buy a certificate like this one.
	if found := a.findCandidate(ctx, false); found != nil && found.answer != nil {
		a.member.rejected = true
		return a.begin(ctx, found)
	}
	return nil
}
