package admin

import (
	"context"
	"fmt"
	"slices"
	"time"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/cluster/client"
	"imgbuild/pkg/nodeconfig"
)

// Plan is what 'cluster apply' would do.
type Plan struct {
	Changes []Change `json:"changes"`
	// Refused is what cannot change. While there is any, nothing is pushed.
	Refused problem.List `json:"refused,omitempty"`
	// Undoes are the changes that come from a stale checkout. While there is any, nothing is pushed without Force.
	Undoes []Undo `json:"undoes,omitempty"`
	// Disruptions has a sentence for each way in which running pods suffer. The operator must agree to them.
	Disruptions []string `json:"disruptions,omitempty"`
	// Deletes names the objects that have left the directory, and leave the cluster with this plan.
	Deletes []string `json:"deletes,omitempty"`
	Notes   []string `json:"notes,omitempty"`
	Digest  string   `json:"digest"`
	// Encrypts says that the Secrets in etcd are encrypted, once the rest is in force.
	Encrypts bool `json:"encrypts,omitempty"`
	// Renumbers says that the endpoint or a control plane moves. Renumber then takes the place of Apply.
	Renumbers bool `json:"renumbers,omitempty"`
	// Force is the operator's order to push in spite of Undoes.
	Force bool `json:"-"`

	// edits are the Changes to the Spec.
	edits         []Change
	base          storedSpec
	next          clusterspec.Spec
	controlPlanes []ControlPlane
	vouched       []clusterstate.Machine
	// move has the step that the cluster is at, and fleet the endpoint that has answered.
	move      clusterspec.Move
	fleet     *Fleet
	wereReady []string
}

// Applier brings the cluster in step with its directory.
type Applier struct {
	*Fleet
	Deletions Deletions
}

// Applier returns the part that brings the cluster in step with its directory.
func (f *Fleet) Applier() Applier { return Applier{Fleet: f} }

// Plan compares the directory with the cluster, and changes neither.
func (a Applier) Plan(ctx context.Context) (*Plan, error) {
	next, notices, err := a.directory.Compile()
	if err != nil {
		return nil, err
	}
	own, err := a.ownLedger()
	if err != nil {
		return nil, err
	}
	c, err := a.takeListing(ctx)
	if err != nil {
		if other := a.atOtherEndpoint(ctx, next); other != nil {
			return Applier{other, a.Deletions}.Plan(ctx)
		}
		return nil, err
	}
	if c.spec.secret == nil {
		return nil, errNoController
	} else if c.spec.denied != nil {
		return nil, c.spec.denied
	}
	if err := a.readManifests(ctx, &c.spec); err != nil {
		return nil, err
	}
	controlPlanes := a.findControlPlanes(ctx, c)
	old := c.spec.Spec
	if c.spec.unreadable != nil {
		if old, err = a.specInForce(ctx, controlPlanes); err != nil {
			return nil, fmt.Errorf("%w (and no control plane gave its copy: %w)", c.spec.unreadable, err)
		}
	}
	next.KeepFrom(old)
	if err := keepCredentials(&next, old); err != nil {
		return nil, err
	}
	edits := diff(old, next)
	if old.Setups == nil && len(edits) == 0 {
		next.Setups = nil // An empty table is no reason for a push.
	}
	departed, err := findDepartures(old, next, a.Deletions)
	if err != nil {
		return nil, err
	}
	applied, err := getRecord[clusterstate.Applied](ctx, a.Fleet, clusterstate.AppliedName)
	earlierDone := err == nil && applied.SpecDigest == c.spec.Digest() && len(applied.Problems) == 0
	next.Removals = departed.removalsFor(old, next, earlierDone && len(edits) > 0)
	head, _, err := next.Split()
	if err != nil {
		return nil, err
	}

	e := edit{old: old, next: next, listing: c, etcd: memberNames(controlPlanes, c)}
	plan := &Plan{
		Refused: e.refusals(), Disruptions: e.disruptions(), Notes: e.notes(), Digest: next.Digest(),
		Undoes: findUndos(ctx, a.directory, e, edits),
		edits:  edits, base: c.spec, next: next, controlPlanes: controlPlanes,
	}
	departed.describe(plan)
	plan.fleet = a.Fleet
	e.planMove(plan)
	plan.Refused = append(plan.Refused, checkReleases(head, controlPlanes)...)
	for _, notice := range notices {
		plan.Notes = append(plan.Notes, notice.Error())
	}
	found := append(changes{}, edits...)
	switch {
	case c.spec.unreadable != nil:
		found.add(Modify, "the cluster's stored settings", "they are damaged, and are written anew")
	case len(found) == 0 && len(plan.Refused) == 0 && plan.pushes():
		found.add(Modify, "the order or spelling of entries", "")
	}
	for _, machine := range c.workers() {
		if e.vouchesFor(machine) {
			plan.vouched = append(plan.vouched, machine)
			found.add(Add, "approval of "+machine.Name, "the machine that has that name ("+describeHardware(machine.Hardware)+") gets restricted labels")
		}
	}
	for _, entry := range newRevocations(c.ledger, own) {
		found.add(Add, "to the cluster's revocations", describeRevocation(entry))
	}
	for _, entry := range newRevocations(own, c.ledger) {
		found.add(Add, "to the directory's revocations", describeRevocation(entry))
	}
	plan.Changes = found
	if err := a.planEncryption(ctx, plan, c); err != nil {
		return nil, err
	}
	return plan, nil
}

// atOtherEndpoint finds a cluster whose endpoint has been edited, at the old one or the new one. It returns nil if the
// cluster runs at neither.
func (a Applier) atOtherEndpoint(ctx context.Context, next clusterspec.Spec) *Fleet {
	initial, _ := a.directory.InitialAPI() // A checkout may have no secrets.
	edited, _ := a.api.At(next.Cluster.Endpoint)
	for _, api := range []*client.API{initial, edited} {
		if api == nil || api.Server() == a.api.Server() {
			continue
		}
		other := New(api, a.directory, a.progress)
		if stored, err := other.readSpec(ctx); err == nil && stored.usable() == nil && (stored.Cluster.Endpoint != next.Cluster.Endpoint || stored.Move.Step != "") {
			return other
		}
	}
	return nil
}

// Refusal returns why the plan cannot be carried out, or nil.
func (p *Plan) Refusal() error {
	if err := p.Refused.Err(); err != nil {
		return fmt.Errorf("nothing was pushed: %w", err)
	}
	if len(p.Undoes) > 0 && !p.Force {
		return staleError(p.Undoes)
	}
	return nil
}

func (p *Plan) pushes() bool { return p.base.unreadable != nil || p.base.Digest() != p.Digest }

// memberNames returns etcd's members. Where no control plane tells, it goes by the API.
func memberNames(controlPlanes []ControlPlane, c listing) []string {
	members := etcdMembers(controlPlanes)
	if len(members) == 0 {
		return slices.DeleteFunc(c.names(), func(name string) bool { return c.role(name) != nodeconfig.ControlPlane })
	}
	var names []string
	for _, member := range members {
		if member.Name != "" { // One that has never started has none.
			names = append(names, member.Name)
		}
	}
	return names
}

// Apply carries a plan out, unless the cluster's settings have changed since it was made.
func (a Applier) Apply(ctx context.Context, plan *Plan) error {
	if err := plan.Refusal(); err != nil {
		return err
	}
	// Revocations go first, so that a key is never let in ahead of its revocation.
	if err := a.editLedger(ctx, noEdit); err != nil {
		return err
	}
	// After a restore, the checkout knows of later pushes than the cluster does.
	lastApplied := a.directory.Checkout().LastApplied(ctx)
	latest := slices.MaxFunc([]time.Time{lastApplied, plan.base.history().Newest(), plan.base.unrecorded()}, time.Time.Compare)
	if plan.pushes() {
		p := newPush(latest, a.directory.Checkout().Commits(ctx, clusterstate.CommitsPerPush), plan.edits)
		if err := a.push(ctx, plan, p); err != nil {
			return err
		}
		latest = p.Time
	}
	if latest.Equal(lastApplied) {
		return nil
	}
	if err := a.directory.Checkout().SaveLastApplied(ctx, latest); err != nil {
		a.say("Cannot record in the directory that it is up to date (%v), so the next apply may take it for stale.", err)
	}
	return nil
}

func (a Applier) push(ctx context.Context, plan *Plan, p clusterstate.Push) error {
	for _, machine := range plan.vouched {
		if err := a.Access().vouch(ctx, machine); err != nil {
			return err
		}
	}
	return a.pushSpec(ctx, plan.base, plan.next, plan.base.history().With(p))
}
