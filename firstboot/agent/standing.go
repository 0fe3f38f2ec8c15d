package agent

import (
	"context"
	"fmt"
	"strings"
	"time"

	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/enrol"
)

// underController reports whether the node's cluster runs imgbuild-controller.
func (a *agent) underController() bool { return a.isControlPlane() || a.state.Endpoint != "" }

// tendMissing is a step of a node whose certificate works, and which has no Node: it is new,
// it was deleted or revoked, or the cluster was restored to a time before it came.
func (a *agent) tendMissing(ctx context.Context) error {
	m := &a.member
	if m.missingSince.IsZero() {
		m.missingSince = time.Now()
	}
	var refusal string
	var err error
	if a.underController() {
		refusal, err = m.client.RegistrationRefusal(ctx, a.state.Name)
	}
	// A stock cluster has no revocation, so an operator who deletes a Node gets time to switch it off.
	atOnce := m.registered && a.underController()
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case strings.Contains(refusal, clusterstate.RevokedNodeReason) && !a.isControlPlane():
		return a.setRevoked(ctx, true)
	case refusal != "":
		err = fmt.Errorf("the cluster refuses its Node: %s", refusal)
	case err == nil && (atOnce || time.Since(m.missingSince) > patienceTicks*a.tick):
		// A kubelet registers once in its life, so the next step starts another.
		m.registered, m.missingSince = false, time.Now()
		a.report.Set(status.Joined, "%s has no Node, and registers again", a.state.Name)
		return a.stopKubelet(ctx)
	}
	a.reportNode(ctx, nil, err)
	return nil
}

// setRevoked stores the fact, so that the kubelet stays off until the cluster takes the machine back.
func (a *agent) setRevoked(ctx context.Context, revoked bool) error {
	a.state.Revoked = revoked
	if err := a.state.Save(a.root); err != nil {
		return err
	}
	a.leave()
	return a.stopKubelet(ctx)
}

// tendRevoked is a step of a worker that is shut out. It comes back by enrolment, or with its
// certificate if the controller does not know its device key or is out of reach.
func (a *agent) tendRevoked(ctx context.Context) error {
	m, name := &a.member, a.state.Name
	a.report.Notice("stopping the pods", m.pods.stop(ctx, a.host.Run, podGraceTicks*a.tick))
	refusal, err := m.client.RegistrationRefusal(ctx, name)
	lifted := err == nil && (refusal == "" || strings.Contains(refusal, clusterstate.ReplacedNodeReason))
	a.watch(ctx, true)
	if lifted && !m.lifted {
		clear(a.search.trials) // The verdicts are out of date.
	}
	m.lifted = lifted
	if found := a.findCandidate(ctx, true); found != nil && found.answer != nil {
		m.rejected = true
		return a.begin(ctx, found)
	} else if found != nil {
		a.search.trials[found.offer].used = true // It would only buy a certificate like this one.
	}
	switch verdict := a.firstVerdict(); {
	case ctx.Err() != nil:
		return ctx.Err()
	case !lifted:
		a.report.Set(status.Waiting, "%s is revoked: 'imgbuild nodes readmit %[1]s' lets it back", name)
	case verdict == nil || verdict.outcome == enrol.Waiting:
		return a.setRevoked(ctx, false)
	default:
		a.report.Set(status.Waiting, "%v", verdict)
	}
	return nil
}
