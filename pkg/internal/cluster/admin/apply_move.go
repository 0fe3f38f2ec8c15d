package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/sys/dial"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

const (
	endpointItem = "endpoint"
	moveItem     = "the renumbering"
)

// moveBetween returns the zero value if neither the endpoint nor a member of etcd changes its address.
func (e edit) moveBetween() clusterspec.Move {
	move := clusterspec.Move{From: e.old.Cluster.Endpoint, To: e.next.Cluster.Endpoint, Addresses: map[string][]netip.Prefix{}}
	isNeeded := move.From != move.To
	for _, is := range e.next.Inventory {
		was, _ := e.old.Inventory.Named(is.Name)
		if is.Address.IsValid() && was.Address.Addr() != is.Address.Addr() {
			move.Addresses[is.Name] = slices.DeleteFunc([]netip.Prefix{was.Address, is.Address}, func(p netip.Prefix) bool { return !p.IsValid() })
			isNeeded = isNeeded || was.Address.IsValid() && slices.Contains(e.etcd, is.Name)
		}
	}
	if !isNeeded {
		return clusterspec.Move{}
	}
	return move
}

func (e edit) planMove(plan *Plan) {
	plan.move = e.moveBetween()
	plan.wereReady = slices.DeleteFunc(unionOfKeys(e.listing.nodes, nil), func(name string) bool { return !kubeclient.IsReady(e.listing.nodes[name]) })
	if step := e.old.Move.Step; step != "" && step != clusterspec.MoveAnnounced {
		if plan.move.To != "" {
			plan.Refused.Add(problem.Errorf("the site is halfway to %s, and cannot turn", e.old.Move.To).
				WithRemedy("put the endpoint and the control planes' rows back to that move's, and apply to finish it"))
		}
		plan.move = e.old.Move
	}
	if plan.Renumbers = plan.move.To != ""; !plan.Renumbers || plan.move.Step != "" {
		return
	}
	plan.Disruptions = append(plan.Disruptions, "This renumbers the site. Each control plane and kubelet restarts, and pods keep running. "+
		"This computer must reach the old addresses and the new ones.")
	plan.Refused = append(plan.Refused, e.moveRefusals(plan)...)
	if leased := e.workersOnDHCP(); len(leased) > 0 && plan.move.From != plan.move.To {
		plan.Notes = append(plan.Notes, plain("These have no address in the inventory, and follow once they reach the new endpoint, as with a new lease: "+some(leased)+"."))
	}
}

func (e edit) moveRefusals(plan *Plan) (refusals problem.List) {
	_, oldPort, _ := net.SplitHostPort(plan.move.From)
	if _, port, _ := net.SplitHostPort(plan.move.To); port != oldPort {
		refusals.Add(problem.Problem{File: "cluster.toml", Field: "endpoint", Cause: "its port cannot change on a running cluster, as it is in each control plane's firewall", Remedy: "keep the port " + oldPort})
	}
	if down := namesOf(filterControlPlanes(plan.controlPlanes, func(c ControlPlane) bool { return !c.Serving })); len(down) > 0 || len(plan.controlPlanes) == 0 {
		refusals.Add(problem.New("a site is renumbered only while every control plane serves, and answers this computer", "see 'imgbuild cluster status'"))
	}
	earlier := slices.DeleteFunc(unionOfKeys(e.listing.nodes, nil), func(name string) bool { return clusterstate.ReportIn(e.listing.nodes[name].Annotations).TakesOrders })
	if len(earlier) > 0 {
		refusals.Add(problem.New("the release on "+some(earlier)+" cannot follow a renumbering", "upgrade first"))
	}
	return refusals
}

func (e edit) workersOnDHCP() (names []string) {
	for _, machine := range e.listing.workers() {
		if !e.listing.rowOf(e.next.Inventory, machine).Address.IsValid() {
			names = append(names, machine.Name)
		}
	}
	return names
}

// Renumber carries out a plan that Renumbers, and returns the cluster at its new endpoint. After an interruption, the
// next plan goes on where this one has stopped.
func (a Applier) Renumber(ctx context.Context, plan *Plan, timeout time.Duration) (*Fleet, error) {
	if err := plan.Refusal(); err != nil {
		return nil, err
	}
	api, err := plan.fleet.api.At(plan.move.To)
	if err != nil {
		return nil, err
	}
	r := renumbering{before: plan.fleet, after: New(api, a.directory, a.progress), plan: plan, timeout: timeout}
	if plan.move.Step == "" {
		if err := r.announce(ctx); err != nil {
			return nil, err
		}
	}
	if err := r.finish(ctx); err != nil {
		return nil, problem.Unfinishedf("the renumbering is not finished (%w): run 'imgbuild cluster apply' again", err)
	}
	plan.controlPlanes = r.after.askAgain(ctx, r.newTargets())
	return r.after, nil
}

type renumbering struct {
	before, after *Fleet
	plan          *Plan
	timeout       time.Duration
}

// newTargets returns the control planes at their new addresses.
func (r renumbering) newTargets() (targets []ControlPlane) {
	for _, c := range r.plan.controlPlanes {
		row, _ := r.plan.next.Inventory.Named(c.Name)
		address := addressIn(row)
		if virtual, ours := r.plan.next.VirtualIP(); address == "" && ours {
			address = virtual.String()
		}
		targets = append(targets, target(c.Name, cmp.Or(address, c.Address)))
	}
	return targets
}

// setStep pushes a step, and returns the Spec as it is then. It outlasts a restart of the API server.
func (r renumbering) setStep(ctx context.Context, f *Fleet, step clusterspec.MoveStep) (stored storedSpec, _ error) {
	move := r.plan.move
	if move.Step = step; step == "" {
		move = clusterspec.Move{}
	}
	err := f.await(ctx, r.timeout, func(ctx context.Context) (_ string, err error) {
		if stored, err = f.readSpec(ctx); err == nil {
			err = f.editSpec(ctx, stored, func(spec *clusterspec.Spec) { spec.Move = move })
		}
		if err == nil {
			stored, err = f.readSpec(ctx)
		}
		return pendingOn(err), nil
	})
	return stored, err
}

// announce changes nothing that cannot be taken back, and takes it back if a control plane cannot follow.
func (r renumbering) announce(ctx context.Context) error {
	r.before.say("Step 1 of 3: every machine takes its new address beside the old one")
	stored, err := r.setStep(ctx, r.before, clusterspec.MoveAnnounced)
	if err != nil {
		return err
	}
	announced := r.plan.base.Spec
	announced.Move = r.plan.move
	announced.Move.Step = clusterspec.MoveAnnounced
	if r.plan.base.unreadable == nil && stored.Digest() != announced.Digest() {
		return errOvertaken
	}
	r.plan.base.secret = stored.secret
	err = r.before.await(ctx, r.timeout, func(ctx context.Context) (string, error) { return r.checkAnnounced(ctx, stored) })
	if err == nil {
		return nil
	}
	undoing, cancel := context.WithTimeout(context.WithoutCancel(ctx), quickTimeout)
	defer cancel()
	if _, undoErr := r.setStep(undoing, r.before, ""); undoErr != nil {
		return problem.Unfinishedf("%w: the site has its old addresses and some new ones, so run 'imgbuild cluster apply' again", err)
	}
	return fmt.Errorf("the site stays as it was: %w", err)
}

func (r renumbering) checkAnnounced(ctx context.Context, stored storedSpec) (pending string, _ error) {
	if pending, err := checkTaken(r.before.askAgain(ctx, r.plan.controlPlanes), stored.Digest()); pending != "" || err != nil {
		return pending, err
	}
	for _, c := range r.before.askAgain(ctx, r.newTargets()) {
		if !c.answers() {
			return c.Name + " to answer this computer at " + c.Address + ", which needs an address or a route in the new network", nil
		}
	}
	// A name or a load balancer is the user's to point there.
	if _, ours := r.plan.next.VirtualIP(); !ours && !r.plan.next.UsesMDNS() {
		conn, err := dial.Within(quickTimeout)(ctx, "tcp", r.plan.move.To)
		if err != nil {
			return r.plan.move.To + " to lead to the control planes", nil //nolint:nilerr // The user may be about to see to it.
		}
		_ = conn.Close()
	}
	c, err := r.before.quickListing(ctx)
	if err != nil {
		return pendingOn(err), nil
	}
	settings, revision, err := r.before.publishedSettings(ctx)
	if err != nil || settings.NextEndpoint != r.plan.move.To {
		return "the controller to publish the new endpoint", nil //nolint:nilerr // It may be starting.
	}
	if behind := c.checkNodes(revision).behind; len(behind) > 0 {
		return some(behind) + " to hear of it", nil
	}
	return "", nil
}

// checkTaken fails if a control plane has refused the Spec with that digest.
func checkTaken(controlPlanes []ControlPlane, digest string) (pending string, _ error) {
	for _, c := range controlPlanes {
		if c.SpecDigest == digest && c.SpecProblem != "" {
			return "", errors.New(c.Name + ": " + c.SpecProblem)
		}
		if !c.Serving || c.SpecDigest != digest {
			pending = cmp.Or(pending, c.Name+" to take up the addresses")
		}
	}
	return pending, nil
}

func (r renumbering) finish(ctx context.Context) error {
	switching := *r.plan
	switching.next.Move = r.plan.move
	switching.next.Move.Step = cmp.Or(r.plan.move.Step, clusterspec.MoveSwitching)
	switching.Digest = switching.next.Digest()
	r.before.say("Step 2 of 3: the control planes restart at their new addresses, one at a time")
	if err := r.before.Applier().Apply(ctx, &switching); err != nil {
		return err
	}
	err := r.after.await(ctx, r.timeout, func(ctx context.Context) (string, error) {
		return checkTaken(r.after.askAgain(ctx, r.newTargets()), switching.Digest)
	})
	if err != nil {
		return err
	}
	r.after.say("Step 3 of 3: the nodes take their new networks, in waves")
	if _, err := r.setStep(ctx, r.after, clusterspec.MoveFollowing); err != nil {
		return err
	}
	if err := r.after.await(ctx, r.timeout, r.checkFollowed); err != nil {
		return err
	}
	if _, err := r.setStep(ctx, r.after, ""); err != nil {
		return err
	}
	return r.after.directory.SaveEndpoint()
}

func (r renumbering) checkFollowed(ctx context.Context) (pending string, _ error) {
	c, err := r.after.quickListing(ctx)
	if err != nil {
		return pendingOn(err), nil
	}
	progress := c.checkSetups(clusterstate.DigestsOf(r.plan.next))
	if len(progress.refused) > 0 {
		return "", errors.New(strings.Join(c.whyRefused(progress.refused), "; "))
	}
	// One that was Ready before the restart may only be slow to find the new endpoint.
	late := slices.DeleteFunc(progress.absent, func(name string) bool {
		return !slices.Contains(r.plan.wereReady, name) || len(r.plan.move.Addresses[name]) == 0
	})
	if behind := slices.Concat(progress.behind, late); len(behind) > 0 {
		return some(behind) + " to take the new network", nil
	}
	pods, err := r.after.kube.Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: "k8s-app in (kube-proxy,imgbuild-routes)"})
	if err != nil {
		return pendingOn(err), nil
	}
	atEndpoint := corev1.EnvVar{Name: "KUBERNETES_SERVICE_HOST", Value: r.plan.next.EndpointHost()}
	for _, pod := range pods.Items {
		isOurs := strings.HasPrefix(pod.Spec.Containers[0].Image, nodeconfig.ImageRepository+"/")
		if isOurs && kubeclient.IsReady(c.nodes[pod.Spec.NodeName]) && (!slices.Contains(pod.Spec.Containers[0].Env, atEndpoint) || !kubeclient.IsPodReady(pod)) {
			return "the pod network to restart", nil
		}
	}
	return "", nil
}
