package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"imgbuild/firstboot/internal/diagnose/netcheck"
	"imgbuild/firstboot/internal/join/source"
	"imgbuild/firstboot/internal/join/trust"
	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/internal/api/diagnosis"
	"imgbuild/internal/api/enrol"
	"imgbuild/internal/api/joinfile"
)

// How long a wait may last before it counts as a fault.
const (
	clusterTicks = 30
	reportTicks  = 90
)

// chart is what the agent's steps know of the chain, for the doctor.
type chart struct {
	target netcheck.Target
	// followsClock says that the target's time goes before this machine's.
	followsClock bool
	// founding holds until a control plane serves.
	founding    bool
	kubeletRuns bool
	// failure is that of the last step.
	failure diagnosis.Diagnosis
	// early is broken before the kubelet, and late after it, once it has lasted lateTicks.
	early, late diagnosis.Diagnosis
	lateTicks   int

	// pins and tokens are for the reports on sticks.
	pins, tokens []string
}

// updateChart is for the goroutine of the steps.
func (a *agent) updateChart() {
	next := chart{target: a.target(), followsClock: !a.isControlPlane(), kubeletRuns: a.kubelet.started, pins: a.policy().Pins, lateTicks: clusterTicks}
	switch m, current := &a.member, a.search.attempt; {
	case a.founding.other:
		next.early = otherFoundingDiagnosis(a.state.Name, a.state.Revoked)
	case current != nil && current.denial != nil:
		next.early = diagnosis.New(diagnosis.Refused, "see 'imgbuild nodes list'", "%v", current.denial)
	case current != nil:
		next.late = diagnosis.New(diagnosis.Approval, "approve it ('kubectl get csr'), and check that the controller manager runs", "the kubelet's request for a certificate is not granted")
	case a.state.Revoked:
		next.early = diagnosis.New(diagnosis.Refused, fmt.Sprintf("'imgbuild nodes readmit %s' lets it back", a.state.Name), "this node is revoked")
	case m.client == nil && a.isControlPlane():
	case m.client == nil, m.rejected && !a.isControlPlane():
		next.early = a.whyNoCredential()
	case m.trouble.Code == diagnosis.Kubelet:
		next.late, next.lateTicks = m.trouble, reportTicks
	default:
		next.late = m.trouble
	}
	for _, offer := range a.offers() {
		if offer.Credential != nil {
			next.tokens = append(next.tokens, offer.Credential.Token)
		}
	}
	a.doctor.note(func(c *chart) {
		next.failure = c.failure
		*c = next
	})
}

// target is the API server that the node belongs to, or is trying to.
func (a *agent) target() netcheck.Target {
	of := func(access kubeapi.Access) netcheck.Target {
		return netcheck.Target{Server: access.Server, ServerName: access.ServerName, CA: access.CA}
	}
	if a.search.attempt != nil {
		return of(a.search.attempt.access)
	} else if a.founding.access.Server != "" { // The way to a server of another founding is not broken.
		return of(a.founding.access)
	} else if a.member.client != nil {
		return of(a.member.identity.Access)
	}
	policy := a.policy()
	for _, offer := range a.offers() {
		switch credential := offer.Credential; {
		case credential == nil || policy.Contradicts(credential):
		case credential.Kind == joinfile.Kubeconfig:
			access, _ := policy.Resolve(context.Background(), credential) // It asks nobody, and the pins fit.
			return of(access)
		case credential.Kind == joinfile.JoinCommand && len(policy.Pins) == 0:
			return netcheck.Target{Server: credential.Server, Pins: credential.Pins}
		case credential.Kind == joinfile.JoinCommand:
			return netcheck.Target{Server: credential.Server, Pins: policy.Pins}
		}
	}
	if endpoint := a.ownEndpoint(); endpoint != "" {
		return netcheck.Target{Server: "https://" + endpoint, Pins: policy.Pins}
	}
	return netcheck.Target{}
}

// whyNoCredential goes by the best offer, which is what a person has last tried.
func (a *agent) whyNoCredential() diagnosis.Diagnosis {
	var own diagnosis.Diagnosis
	for _, offer := range a.offers() {
		t := a.search.trials[offer]
		if t == nil || t.cause == nil || offer == a.search.leftover {
			continue
		}
		if offer != a.search.unaided {
			return whyRefused(offer, t)
		}
		own = whyRefused(offer, t)
	}
	if a.search.wanted {
		if place, fault := a.search.watcher.FirstFault(); fault != nil {
			return diagnosis.FromError(diagnosis.BadCredential, fmt.Errorf("%s is of no use, as %w", place, fault), "correct it")
		}
	}
	if a.ownEndpoint() != "" {
		return own // It needs no stick.
	}
	if a.member.rejected {
		return diagnosis.New(diagnosis.CertificateRejected, "plug in a stick with a new token",
			"the cluster rejects this node's certificate, which is valid until %s", a.member.identity.Expires.Format(dayFormat))
	}
	return diagnosis.New(diagnosis.NoCredential, "plug in a stick from 'imgbuild stick write', or serve a join URL", "this machine has no credential")
}

const dayFormat = "2 January 2006"

func whyRefused(offer *source.Offer, t *trial) diagnosis.Diagnosis {
	switch {
	case errors.Is(t.cause, errOtherFounding):
		return diagnosis.FromError(diagnosis.OtherFounding, fmt.Errorf("%s is of no use, as %w", offer.Source, t.cause), "")
	case t.verdict != nil && t.verdict.outcome == enrol.Waiting:
		return diagnosis.FromError(diagnosis.Approval, fmt.Errorf("the cluster has not admitted it, as %w", t.verdict.reason), "see 'imgbuild nodes list'")
	case t.verdict != nil && t.verdict.outcome == enrol.Refused:
		return diagnosis.FromError(diagnosis.Refused, fmt.Errorf("the cluster refuses it, as %w", t.verdict.reason), "see 'imgbuild nodes list'")
	case t.verdict != nil:
		return diagnosis.FromError(diagnosis.ControlPlane, t.verdict.reason, "see 'imgbuild cluster status'")
	case errors.Is(t.cause, errNoController):
		return diagnosis.New(diagnosis.ControlPlane, "see 'imgbuild cluster status', and let TCP port "+enrol.Port+" through", "the API server answers and its join URL does not")
	case errors.Is(t.cause, kubeapi.ErrUnreachable): // The walk may get through where a request did not.
		return diagnosis.FromError(diagnosis.NoAnswer, fmt.Errorf("this machine %w", t.cause), "check the network")
	case kubeapi.Ailing(t.cause):
		return diagnosis.New(diagnosis.ControlPlane, "check its load, and that etcd has a quorum", "%v", t.cause)
	case offer.Credential == nil || offer.Credential.Token == "" || !errors.Is(t.cause, kubeapi.ErrRejected) && !errors.Is(t.cause, trust.ErrUnknownToken):
		return diagnosis.FromError(diagnosis.BadCredential, fmt.Errorf("%s is of no use, as %w", offer.Source, t.cause), "correct it")
	}
	remedy := map[bool]string{true: "write a new stick", false: "give it a new one"}[offer.Kind == source.Volume]
	if end := offer.Credential.Expires; !end.IsZero() && end.Before(time.Now()) {
		return diagnosis.New(diagnosis.TokenExpired, remedy, "the token expired on %s", end.Format(dayFormat))
	}
	return diagnosis.New(diagnosis.TokenExpired, remedy, "the token from %s has expired or was deleted", offer.Source)
}
