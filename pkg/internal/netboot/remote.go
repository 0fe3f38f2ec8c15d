package netboot

import (
	"context"
	"strings"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/pkg/internal/cluster/admin"
	"imgbuild/pkg/internal/cluster/clusterdir"
)

// Remote gives orders to the server of a cluster directory, from another process.
type Remote struct{ ClusterDir string }

// Tell gives one order.
func (r Remote) Tell(ctx context.Context, verb Verb, word string) (Outcome, error) {
	if r.ClusterDir == "" {
		return Outcome{}, ErrNeverServed
	}
	directory, err := clusterdir.Open(r.ClusterDir)
	if err != nil {
		return Outcome{}, err
	}
	private, err := directory.PrivateDir()
	if err != nil {
		return Outcome{}, err
	}
	return Tell(ctx, private, verb, word)
}

// Booting returns the machines that only a running server knows: the unknown, and those that wait for approval.
func (r Remote) Booting(ctx context.Context) (machines []admin.Machine) {
	outcome, err := r.Tell(ctx, List, "")
	if err != nil || outcome.Stopped {
		return nil // The cluster's own list does not depend on it.
	}
	for _, m := range outcome.Status.Machines {
		listed := admin.Machine{Name: m.Name, State: admin.Waiting, Role: m.Role, Address: m.Address, Since: m.Since, Reason: m.Message,
			Hardware: clusterspec.Hardware{Serial: m.Serial, MACs: strings.Fields(m.MAC)}}
		if m.Name == "" {
			listed.State, listed.Reason = admin.Unknown, ""
		}
		if m.Name == "" || len(m.Fingerprints) > 0 {
			machines = append(machines, listed)
		}
	}
	return machines
}

// Approve returns the words that the server does not know, which are for the cluster.
func (r Remote) Approve(ctx context.Context, words []string) (approved []admin.Machine, rest []string, err error) {
	if r.Booting(ctx) == nil {
		return nil, words, nil
	}
	for _, word := range words {
		outcome, err := r.Tell(ctx, Approve, word)
		if err != nil {
			return approved, nil, err
		} else if outcome.Unknown {
			rest = append(rest, word)
		} else {
			approved = append(approved, admin.Machine{Name: outcome.Name, State: admin.Approved, ID: word})
		}
	}
	return approved, rest, nil
}
