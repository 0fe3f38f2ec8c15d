package admin

import (
	"cmp"
	"context"
	"net/url"
	"slices"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

var errNoCertificate = problem.New("the kubeconfig has no client certificate, which control planes ask for on port "+memberapi.Port,
	"use --cluster, or the kubeconfig from 'imgbuild cluster kubeconfig'")

// ControlPlane is a control plane, with what it says of itself if it answers.
type ControlPlane struct {
	memberapi.Status
	Address string `json:"address"`
	// Unreachable says why it gave no answer.
	Unreachable string `json:"unreachable,omitempty"`
	// Refused says that it did answer, with the error in Unreachable.
	Refused bool `json:"refused,omitempty"`
}

func (c ControlPlane) answers() bool { return c.Unreachable == "" }

// Summary says in a few words where it stands.
func (c ControlPlane) Summary() string { return cmp.Or(c.Unreachable, c.Message, string(c.Phase)) }

// reachControlPlanes is for commands that need the member port, and can do without the API.
// The listing is empty while that is down.
func (f *Fleet) reachControlPlanes(ctx context.Context) ([]ControlPlane, listing, error) {
	if f.members == nil {
		return nil, listing{}, errNoCertificate
	}
	c, _ := f.quickListing(ctx)
	controlPlanes := f.findControlPlanes(ctx, c)
	if !slices.ContainsFunc(controlPlanes, ControlPlane.answers) {
		return nil, c, problem.Errorf("no control plane answers (%s)", summaries(controlPlanes)).
			WithRemedy("check that one is on, and that this machine reaches its port %s", memberapi.Port)
	}
	return controlPlanes, c, nil
}

func (f *Fleet) quickListing(ctx context.Context) (listing, error) {
	ctx, cancel := context.WithTimeout(ctx, quickTimeout)
	defer cancel()
	return f.takeListing(ctx)
}

// findControlPlanes asks all that the API, or else the directory, knows of, and then all
// that those know of. The result is in the order of their names.
func (f *Fleet) findControlPlanes(ctx context.Context, c listing) []ControlPlane {
	if f.members == nil {
		return nil
	}
	spec := c.spec.Spec
	if c.spec.usable() != nil && f.directory != nil {
		machines, _ := f.directory.Inventory() // An edit that is half done leaves the endpoint to go by.
		spec = clusterspec.Spec{Inventory: machines.Rows}
	}
	var known []ControlPlane
	for _, name := range c.names() {
		if c.role(name) == nodeconfig.ControlPlane {
			row, _ := spec.Inventory.Named(name)
			known = append(known, target(name, cmp.Or(addressIn(row), addressOf(c.nodes[name]))))
		}
	}
	known = append(known, unknownTo(known, targetsIn(spec))...)

	// The endpoint may be the only way to a lone control plane, or the only address known.
	answers := f.askAgain(ctx, append(known, target("", hostOf(f.api.Server()))))
	found, atEndpoint := answers[:len(known)], answers[len(known)]
	i := slices.IndexFunc(found, named(atEndpoint.Name))
	switch lone := len(atEndpoint.Listed) <= 1; {
	case !atEndpoint.answers() && len(found) == 0:
		atEndpoint.Name = "the endpoint"
		return []ControlPlane{atEndpoint}
	case atEndpoint.answers() && lone && i < 0:
		found = append(found, atEndpoint)
	case atEndpoint.answers() && lone && !found[i].answers():
		found[i] = atEndpoint
	}
	found = append(found, f.askAgain(ctx, f.peersOf(ctx, found, atEndpoint))...)
	slices.SortFunc(found, func(a, b ControlPlane) int { return cmp.Compare(a.Name, b.Name) })
	return found
}

// peersOf returns the control planes that the answers name and found lacks.
func (f *Fleet) peersOf(ctx context.Context, found []ControlPlane, atEndpoint ControlPlane) []ControlPlane {
	answers := append(slices.Clone(found), atEndpoint)
	var peers []ControlPlane
	for _, member := range etcdMembers(answers) {
		if member.Name != "" {
			peers = append(peers, target(member.Name, hostOf(member.PeerURL)))
		}
	}
	peers = unknownTo(found, peers)
	for _, answer := range answers {
		all := slices.Concat(found, peers)
		if slices.ContainsFunc(answer.Listed, func(name string) bool { return !slices.ContainsFunc(all, named(name)) }) {
			if spec, err := f.specInForce(ctx, []ControlPlane{answer}); err == nil {
				peers = append(peers, unknownTo(all, targetsIn(spec))...)
			}
		}
	}
	return peers
}

func hostOf(address string) string {
	server, err := url.Parse(address)
	if err != nil {
		return ""
	}
	return server.Hostname()
}

func target(name, address string) ControlPlane {
	return ControlPlane{Status: memberapi.Status{Name: name}, Address: address}
}

func targetsIn(spec clusterspec.Spec) (targets []ControlPlane) {
	for _, row := range spec.Inventory.ControlPlanes() {
		targets = append(targets, target(row.Name, addressIn(row)))
	}
	return targets
}

func addressIn(row clusterspec.Row) string {
	if !row.Address.IsValid() {
		return ""
	}
	return row.Address.Addr().String()
}

func named(name string) func(ControlPlane) bool {
	return func(c ControlPlane) bool { return c.Name == name }
}

func unknownTo(known, others []ControlPlane) []ControlPlane {
	return slices.DeleteFunc(others, func(c ControlPlane) bool { return slices.ContainsFunc(known, named(c.Name)) })
}
