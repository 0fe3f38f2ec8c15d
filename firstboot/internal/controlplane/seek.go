package controlplane

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"

	"imgbuild/firstboot/internal/controlplane/bootstrap"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/text/problem"
)

// seekCluster is the step of a machine without data.
func (s *supervisor) seekCluster(ctx context.Context) error {
	if err := s.halt(ctx); err != nil {
		return err
	}
	if s.message == "" {
		s.say(status.Joining, "taking its address and looking for the cluster")
	}
	// Without a place it still asks: the cluster may have another for it than its image has.
	placeErr := s.takePlace(ctx)
	hosts := s.allHosts()
	if _, ours := s.spec.VirtualIP(); ours && !s.spec.several() && placeErr == nil {
		hosts = nil // It has just made sure that nobody else has the endpoint.
	}
	peers := s.ask(ctx, hosts)
	decision := bootstrap.Decide(s.candidate(false), peers.answers)
	switch {
	case decision.Action == bootstrap.Join:
		return s.approach(ctx, peers.hosts[decision.Sponsor], peers.answers[decision.Sponsor], placeErr)
	case placeErr != nil:
		return placeErr
	case decision.Action == bootstrap.Wait:
		return waitingf("%s", decision.Reason)
	}
	return cmp.Or(s.beginFounding(ctx, false, s.listedHosts()), errAgain)
}

func (s *supervisor) candidate(ordered bool) bootstrap.Machine {
	return bootstrap.Machine{Name: s.name, Listed: s.spec.names(), HeldData: s.record.HeldData, Ordered: ordered,
		Follows: s.record.Follows, Restored: s.record.Restored}
}

// beginFounding says so first and asks afterwards. Of two machines that set out together, one
// of them by order, at least one therefore sees the other.
func (s *supervisor) beginFounding(ctx context.Context, ordered bool, hosts []string) error {
	s.update(func() { s.founding = true })
	defer s.update(func() { s.founding = false })
	peers := s.ask(ctx, hosts)
	if ctx.Err() != nil {
		return ctx.Err() // Nobody had the time to answer.
	}
	switch decision := bootstrap.Decide(s.candidate(ordered), peers.answers); decision.Action {
	case bootstrap.Wait:
		return waitingf("%s", decision.Reason)
	case bootstrap.Join:
		return waitingf("joins the cluster that %s serves", peers.answers[decision.Sponsor].Name)
	}
	return s.save(func(r *record) {
		r.begin(stepFounding)
		r.Etcd.Token, r.Restored = rand.Text(), 0
	})
}

// approach takes the Spec from a member, since the image's may be a year old, and then joins.
func (s *supervisor) approach(ctx context.Context, host string, sponsor memberapi.Status, placeErr error) error {
	asking, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	whole, err := s.peers.Spec(asking, host)
	if err != nil {
		return fmt.Errorf("cannot get the cluster's settings from %s: %w", sponsor.Name, err)
	}
	theirs, err := newSpec(whole)
	if err != nil {
		return err
	}
	_, rowErr := s.rowIn(theirs)
	switch {
	case theirs.several() && rowErr == nil && theirs.digest != s.spec.digest:
		return cmp.Or(s.storeSpec(whole, nil), errAgain)
	case theirs.several() && rowErr == nil && placeErr == nil:
		return s.beginJoin(ctx, host, sponsor)
	case theirs.several() && rowErr == nil, !s.spec.several() && placeErr != nil:
		return placeErr
	case !s.spec.several():
		return endpointTaken(sponsor.Name, s.spec)
	case sponsor.SpecProblem != "":
		return waitingf("waits for %s to take up an inventory that lists it, but %s", sponsor.Name, sponsor.SpecProblem)
	case rowErr != nil:
		return rowErr
	}
	return waiting(problem.Errorf("waits for the cluster of %s to list several control planes", sponsor.Name).WithRemedy("run 'imgbuild cluster apply'"))
}
