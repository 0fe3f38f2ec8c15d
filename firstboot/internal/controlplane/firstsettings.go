package controlplane

import (
	"context"
	"time"

	"imgbuild/firstboot/internal/controlplane/kubeadm"
	"imgbuild/internal/api/clusterspec"
)

// firstRetryInterval is how soon failed settings are tried again. The cause may have been a file that is now corrected.
const firstRetryInterval = 3 * time.Minute

// tryFirst tries the Tuning of a machine that has never served.
func (s *settings) tryFirst(ctx context.Context, wanted kubeadm.Tuning, members int) error {
	failure := s.machine.MakeMounts(wanted)
	if failure == nil && wanted.Digest() == s.record.Rejected.Digest && time.Since(s.lastFirstTry) < firstRetryInterval {
		failure = s.record.Rejected.err()
	}
	if failure == nil {
		err := trial{s.parts}.run(ctx, wanted, members)
		s.lastFirstTry = time.Now()
		return err
	}
	if err := s.machine.Stop(ctx, s.name, kubeadm.APIServer, kubeadm.ControllerManager); err != nil {
		return err
	}
	s.setSpecResult(s.spec.digest, failure.Error())
	if err := s.takeSpecOfPeer(ctx); err != nil {
		return err
	}
	return waitingf("does not serve without the cluster's settings: %w", failure)
}

// takeSpecOfPeer stands in for following the API, which this machine does not run. It returns errAgain after a change.
func (s *settings) takeSpecOfPeer(ctx context.Context) error {
	peers := s.peers.ask(ctx, s.listedHosts())
	for i, peer := range peers.answers {
		if !peer.Serving || peer.SpecDigest == s.spec.digest {
			continue
		}
		whole, err := s.peers.specOf(ctx, peers.hosts[i])
		if err == nil && whole.Digest() != s.spec.digest && s.storeFirst(whole, nil) == nil {
			return errAgain
		}
	}
	return nil
}

// storeFirst has the next step try the Spec, even if the same settings have failed before.
func (s *settings) storeFirst(whole clusterspec.Spec, encoded []byte) error {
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
	s.lastFirstTry = time.Time{}
	s.update(func() { s.lastSpec = "" })
	return nil
}
