package controlplane

import (
	"context"
	"slices"
	"time"

	"imgbuild/firstboot/internal/controlplane/etcd"
	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/text/problem"
)

// How often a member asks its peers whether it still belongs.
const (
	standingInterval        = 30 * time.Second
	standingIntervalInDoubt = 5 * time.Second
)

// checkStanding notices that the cluster has gone on without this machine. Its own etcd cannot
// tell it: a removed member exits, and one from before a restore only hears nobody.
func (s *supervisor) checkStanding(ctx context.Context) error {
	interval := standingInterval
	if !s.running.noQuorumSince.IsZero() {
		interval = standingIntervalInDoubt
	}
	known := s.record.Step == stepFounding || s.record.Step == stepMember && s.record.Member != ""
	if !s.spec.several() || !known || time.Since(s.running.checked) < interval {
		return nil
	}
	hosts := s.listedHosts()
	if interval == standingIntervalInDoubt {
		hosts = s.allHosts()
	}
	peers := s.ask(ctx, hosts)
	s.running.checked = time.Now()

	var rival error
	for _, peer := range peers.answers {
		switch {
		case !peer.Serving || peer.Phase != memberapi.Member || peer.ClusterID == "":
		case s.record.Step == stepFounding: // It lost power while founding, and another was ordered to.
			return s.startOver(ctx, "")
		case peer.ClusterID == string(s.record.Cluster):
			if s.isRemoved(ctx, peer) {
				return s.moveOn(func(r *record) { r.Step = stepRemoved })
			}
		case peer.Restored > s.record.Restored:
			return s.startOver(ctx, peer.Name)
		default:
			rival = problem.Errorf("%s serves another cluster with the same keys", peer.Name).
				WithRemedy("re-image the control planes of the one that should go")
		}
	}
	s.options.Report.Notice(rivalSubject, rival)
	return nil
}

// isRemoved believes only a quorum. One member's list may be behind.
func (s *supervisor) isRemoved(ctx context.Context, peer memberapi.Status) bool {
	for _, known := range peer.Etcd {
		if known.Name == peer.Name {
			list, err := s.etcd.Members(ctx, etcd.Member{PeerURLs: []string{known.PeerURL}}.Address())
			return err == nil && list.Header.Cluster == s.record.Cluster &&
				!slices.ContainsFunc(list.Members, func(m etcd.Member) bool { return m.ID == s.record.Member })
		}
	}
	return false
}

// startOver sets the data aside and has the machine join anew. follows names the machine with
// the restored cluster, if that is the reason.
func (s *supervisor) startOver(ctx context.Context, follows string) error {
	if err := s.halt(ctx); err != nil {
		return err
	}
	if err := etcd.DataDir.SetAside(); err != nil {
		return err
	}
	return s.moveOn(func(r *record) {
		r.begin(stepWaiting)
		r.Follows = follows
	})
}

// standStill is the step of a machine that must not run with its data. It keeps its address,
// so that the operator can reach it.
func (s *supervisor) standStill(ctx context.Context) error {
	if err := s.halt(ctx); err != nil {
		return err
	}
	placeErr := s.takePlace(ctx)
	switch {
	case s.record.Step == stepRemoved:
		return waiting(problem.Errorf("was removed from the cluster, and keeps its data in %s", etcd.DataDir).
			WithRemedy("switch it off, or to join again re-image it or run 'imgbuild-firstboot rejoin' on it"))
	case placeErr != nil:
		return placeErr
	}
	return waiting(problem.New("is stopped for a restore", "if that was cut short, run 'imgbuild cluster restore' again"))
}
