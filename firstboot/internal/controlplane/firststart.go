package controlplane

import (
	"context"
	"errors"
	"time"

	"imgbuild/firstboot/internal/controlplane/kubeadm"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/text/problem"
)

// firstRetryInterval is how soon failed settings are tried again. The cause may have been a file that is now corrected.
const firstRetryInterval = 3 * time.Minute

// startFirstTime is the step of a machine that has no Tuning that is known to work. It serves with
// the Spec's or not at all: without it, an API server might audit nothing, or store Secrets unencrypted.
func (s *supervisor) startFirstTime(ctx context.Context) error {
	wanted := kubeadm.TuningOf(s.spec.Spec)
	if wanted.Digest() == (kubeadm.Tuning{}).Digest() {
		s.update(func() { s.dealtWith, s.specProblem = "", "" })
		return s.moveOn(func(r *record) { r.Good = &wanted })
	}
	// etcd runs in any case, since the others may need its vote.
	if err := s.startPods(ctx, s.proven(), kubeadm.Etcd); err != nil {
		return err
	}
	members, err := s.awaitQuorum(ctx)
	if err != nil {
		return err
	}
	problem := s.machine.MakeMounts(wanted)
	if problem == nil && wanted.Digest() == s.record.Rejected.Digest && time.Since(s.rollout.lastFirstTry) < firstRetryInterval {
		problem = errors.New(s.record.Rejected.Problem)
	}
	if problem == nil {
		err := s.try(ctx, wanted, len(members))
		s.rollout.lastFirstTry = time.Now()
		return err
	}

	if err := s.machine.Stop(ctx, s.name, kubeadm.APIServer, kubeadm.ControllerManager); err != nil {
		return err
	}
	s.update(func() { s.dealtWith, s.specProblem = s.spec.digest, problem.Error() })
	if err := s.takeSpecOfPeer(ctx); err != nil {
		return err
	}
	return waitingf("does not serve without the cluster's settings: %v", problem)
}

// takeSpecOfPeer stands in for following the API, which this machine does not run. It returns errAgain after a change.
func (s *supervisor) takeSpecOfPeer(ctx context.Context) error {
	peers := s.ask(ctx, s.listedHosts())
	for i, peer := range peers.answers {
		if !peer.Serving || peer.SpecDigest == s.spec.digest {
			continue
		}
		asking, cancel := context.WithTimeout(ctx, surveyTimeout)
		whole, err := s.peers.Spec(asking, peers.hosts[i])
		cancel()
		if err == nil && whole.Digest() != s.spec.digest && s.storeFirstSpec(whole, nil) == nil {
			return errAgain
		}
	}
	return nil
}

// takeFirstSpec is the operator's way to correct the settings while no API server runs.
func (s *supervisor) takeFirstSpec(ctx context.Context, encoded []byte) error {
	whole, err := clusterspec.Decode(encoded)
	if err != nil {
		return err
	}
	refusal := problem.Errorf("%s does not wait for settings", s.observe().name).WithRemedy("run 'imgbuild cluster apply' again")
	if !s.observe().awaitsSettings() {
		return refusal
	}
	return s.interrupt(ctx, func(context.Context) error {
		if !s.awaitsSettings() {
			return refusal
		}
		return s.storeFirstSpec(whole, encoded)
	})
}

// storeFirstSpec has the next step try the Spec, even if the same settings have failed before.
func (s *supervisor) storeFirstSpec(whole clusterspec.Spec, encoded []byte) error {
	next, err := newSpec(whole)
	if err != nil {
		return err
	}
	if _, err := s.checkOffer(next, nil); err != nil {
		return err
	}
	if err := s.storeSpec(whole, encoded); err != nil {
		return err
	}
	s.rollout.lastFirstTry = time.Time{}
	s.update(func() { s.dealtWith = "" })
	return nil
}

func (f facts) awaitsSettings() bool { return f.record.Good == nil && f.specProblem != "" }

func (s *supervisor) statusWithFirstStart(ctx context.Context) memberapi.Status {
	status := s.status(ctx)
	status.AwaitsSettings = s.observe().awaitsSettings()
	return status
}
