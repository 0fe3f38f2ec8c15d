package controlplane

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"

	"imgbuild/firstboot/internal/controlplane/bootstrap"
	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/text/problem"
)

// bootstrapper is for a machine without etcd data. It starts a new cluster, or finds one to join.
type bootstrapper struct {
	*parts
	joiner *joiner
}

func (b *bootstrapper) step(ctx context.Context) error {
	if err := b.pods.halt(ctx); err != nil {
		return err
	}
	if b.message == "" {
		b.say("taking its address and looking for the cluster")
	}
	// Without a place it still asks: the cluster may have another for it than its image has.
	placeErr := b.place.take(ctx)
	hosts := b.allHosts()
	if _, ours := b.spec.VirtualIP(); ours && !b.spec.several() && placeErr == nil {
		hosts = nil // It has just made sure that nobody else has the endpoint.
	}
	peers := b.peers.ask(ctx, hosts)
	decision := bootstrap.Decide(b.candidate(false), peers.answers)
	switch {
	case decision.Action == bootstrap.Join:
		return b.approach(ctx, peers.hosts[decision.Sponsor], peers.answers[decision.Sponsor], placeErr)
	case placeErr != nil:
		return placeErr
	case decision.Action == bootstrap.Wait:
		return waiting(decision.Reason)
	}
	return cmp.Or(b.begin(ctx, false, b.listedHosts()), errAgain)
}

func (b *bootstrapper) candidate(ordered bool) bootstrap.Machine {
	return bootstrap.Machine{Name: b.name, Listed: b.spec.names(), HeldData: b.record.HeldData, Ordered: ordered,
		Follows: b.record.Follows, Restored: b.record.Restored}
}

// begin starts a new cluster. It says so first and asks afterwards. Of two machines that set out together, one
// of them by order, at least one therefore sees the other.
func (b *bootstrapper) begin(ctx context.Context, ordered bool, hosts []string) error {
	b.update(func() { b.bootstrapping = true })
	defer b.update(func() { b.bootstrapping = false })
	peers := b.peers.ask(ctx, hosts)
	if ctx.Err() != nil {
		return ctx.Err() // Nobody had the time to answer.
	}
	switch decision := bootstrap.Decide(b.candidate(ordered), peers.answers); decision.Action {
	case bootstrap.Wait:
		return waiting(decision.Reason)
	case bootstrap.Join:
		return waitingf("joins the cluster that %s serves", peers.answers[decision.Sponsor].Name)
	}
	return b.save(func(r *record) {
		r.begin(stepBootstrapping)
		r.Etcd.Token, r.Restored = rand.Text(), 0
	})
}

// approach takes the Spec from a member, since the image's may be a year old, and then joins.
func (b *bootstrapper) approach(ctx context.Context, host string, sponsor memberapi.Status, placeErr error) error {
	whole, err := b.peers.specOf(ctx, host)
	if err != nil {
		return fmt.Errorf("cannot get the cluster's settings from %s: %w", sponsor.Name, err)
	}
	theirs, err := newSpec(whole)
	if err != nil {
		return err
	}
	_, rowErr := b.place.rowIn(theirs)
	switch {
	case theirs.several() && rowErr == nil && theirs.digest != b.spec.digest:
		return cmp.Or(b.storeSpec(whole, nil), errAgain)
	case theirs.several() && rowErr == nil && placeErr == nil:
		return b.joiner.begin(ctx, host, sponsor)
	case theirs.several() && rowErr == nil, !b.spec.several() && placeErr != nil:
		return placeErr
	case !b.spec.several():
		return endpointTaken(sponsor.Name, b.spec)
	case sponsor.SpecProblem != "":
		return waitingf("waits for %s to take up an inventory that lists it, but %s", sponsor.Name, sponsor.SpecProblem)
	case rowErr != nil:
		return rowErr
	}
	return waiting(problem.Errorf("waits for the cluster of %s to list several control planes", sponsor.Name).WithRemedy("run 'imgbuild cluster apply'"))
}
