package join

import (
	"context"
	"errors"
	"fmt"
	"time"

	"imgbuild/firstboot/internal/diagnose"
	"imgbuild/firstboot/internal/diagnose/netcheck"
	"imgbuild/firstboot/internal/join/source"
	"imgbuild/firstboot/internal/join/trust"
	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/internal/api/diagnosis"
	"imgbuild/internal/api/enrol"
	"imgbuild/internal/api/joinfile"
)

// approvalTimeout is how long a request for a certificate may wait before that counts as a fault.
const approvalTimeout = 30 * time.Second

// Snapshot describes the join to the diagnostics. seeking says that the node has no certificate that works.
func (j *Joiner) Snapshot(seeking bool) diagnose.Snapshot {
	s := diagnose.Snapshot{Target: j.target(), FollowsClock: !j.Node.IsControlPlane(), KubeletRuns: j.Kubelet.Started(), Pins: j.Policy().Pins}
	switch saved, current := j.Node.State, j.search.attempt; {
	case j.founding.other:
		s.Blocker = otherFoundingDiagnosis(saved.Name, saved.Revoked)
	case current != nil && current.denial != nil:
		s.Blocker = diagnosis.New(diagnosis.Refused, "see 'imgbuild nodes list'", "%v", current.denial)
	case current != nil:
		s.WaitTimeout = approvalTimeout
		s.Wait = diagnosis.New(diagnosis.Approval, "check that the controller manager runs, and approve the request if 'kubectl get csr' shows it as pending",
			"the kubelet's request for a certificate is not granted")
	case saved.Revoked:
		s.Blocker = diagnosis.New(diagnosis.Refused, fmt.Sprintf("'imgbuild nodes readmit %s' lets it back", saved.Name), "this node is revoked")
	case seeking:
		s.Blocker = j.whyNoCredential()
	}
	for _, offer := range j.offers() {
		if offer.Credential != nil {
			s.Tokens = append(s.Tokens, offer.Credential.Token)
		}
	}
	return s
}

// target is the API server that the node belongs to, or is trying to.
func (j *Joiner) target() netcheck.Target {
	if j.search.attempt != nil {
		return netcheck.TargetOf(j.search.attempt.access)
	} else if j.founding.access.Server != "" { // The way to a server of another founding is not broken.
		return netcheck.TargetOf(j.founding.access)
	}
	policy := j.Policy()
	for _, offer := range j.offers() {
		switch credential := offer.Credential; {
		case credential == nil || policy.Contradicts(credential):
		case credential.Kind == joinfile.Kubeconfig:
			access, _ := policy.Resolve(context.Background(), credential) // It asks nobody, and the pins fit.
			return netcheck.TargetOf(access)
		case credential.Kind == joinfile.JoinCommand && len(policy.Pins) == 0:
			return netcheck.Target{Server: credential.Server, Pins: credential.Pins}
		case credential.Kind == joinfile.JoinCommand:
			return netcheck.Target{Server: credential.Server, Pins: policy.Pins}
		}
	}
	if endpoint := j.ownEndpoint(); endpoint != "" {
		return netcheck.Target{Server: "https://" + endpoint, Pins: policy.Pins}
	}
	return netcheck.Target{}
}

// whyNoCredential goes by the best offer, which is what a person has last tried.
func (j *Joiner) whyNoCredential() diagnosis.Diagnosis {
	var own diagnosis.Diagnosis
	for _, offer := range j.offers() {
		p := j.search.progress[offer]
		if p == nil || p.cause == nil || offer == j.search.leftover {
			continue
		}
		if offer != j.search.ownKeys {
			return whyRefused(offer, p)
		}
		own = whyRefused(offer, p)
	}
	if j.search.wanted {
		if place, fault := j.search.watcher.FirstFault(); fault != nil {
			return diagnosis.FromError(diagnosis.BadCredential, fmt.Errorf("%s cannot be used, because %w", place, fault), "correct or replace the credential")
		}
	}
	if j.ownEndpoint() != "" {
		return own // It needs no stick.
	}
	if j.rejected != nil {
		return diagnosis.New(diagnosis.CertificateRejected, "plug in a stick with a new token",
			"the cluster rejects this node's certificate, which is valid until %s", j.rejected.Expires.Format(dayFormat))
	}
	return diagnosis.New(diagnosis.NoCredential, "plug in a stick from 'imgbuild stick write', or serve a join URL", "this machine has no credential")
}

const dayFormat = "2 January 2006"

func whyRefused(offer *source.Offer, p *progress) diagnosis.Diagnosis {
	switch {
	case errors.Is(p.cause, errOtherFounding):
		return diagnosis.FromError(diagnosis.OtherFounding, fmt.Errorf("%s cannot be used, because %w", offer.Source, p.cause), "")
	case p.refusal != nil && p.refusal.outcome == enrol.Waiting:
		return diagnosis.FromError(diagnosis.Approval, fmt.Errorf("the cluster has not admitted it, as %w", p.refusal.reason), "see 'imgbuild nodes list'")
	case p.refusal != nil && p.refusal.outcome == enrol.Refused:
		return diagnosis.FromError(diagnosis.Refused, fmt.Errorf("the cluster refuses it, as %w", p.refusal.reason), "see 'imgbuild nodes list'")
	case p.refusal != nil:
		return diagnosis.FromError(diagnosis.ControlPlane, p.refusal.reason, "see 'imgbuild cluster status'")
	case errors.Is(p.cause, errNoController):
		return diagnosis.New(diagnosis.ControlPlane, "run 'imgbuild cluster status', and check the firewall",
			"the API server answers, but enrolment on TCP port %s gets no answer", enrol.Port)
	case errors.Is(p.cause, kubeapi.ErrUnreachable): // The network check may get through where a request did not.
		return diagnosis.FromError(diagnosis.NoAnswer, fmt.Errorf("this machine %w", p.cause), "check the network")
	case kubeapi.IsServerError(p.cause):
		return diagnosis.New(diagnosis.ControlPlane, "check its load, and that etcd has a quorum", "%v", p.cause)
	case offer.Credential == nil || offer.Credential.Token == "" || !errors.Is(p.cause, kubeapi.ErrRejected) && !errors.Is(p.cause, trust.ErrUnknownToken):
		return diagnosis.FromError(diagnosis.BadCredential, fmt.Errorf("%s cannot be used, because %w", offer.Source, p.cause), "if this lasts, give the node a new credential")
	}
	remedy := "give it a new one"
	if offer.Kind == source.Volume {
		remedy = "write a new stick"
	}
	if end := offer.Credential.Expires; !end.IsZero() && end.Before(time.Now()) {
		return diagnosis.New(diagnosis.TokenExpired, remedy, "the token expired on %s", end.Format(dayFormat))
	}
	return diagnosis.New(diagnosis.TokenExpired, remedy, "the token from %s has expired or was deleted", offer.Source)
}
