package upgrade

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/release"
	"imgbuild/internal/stack"
	"imgbuild/internal/text/problem"
)

func moveUp(n node, index release.Index, sequence int, retry bool) (Move, error) {
	from := n.report.Running.Numbered(index)
	target, found := index.For(from, sequence)
	switch {
	case !found:
		return Move{}, problem.Errorf("there is no release of its blueprint %s for a %s on %s", from.Name, from.Role, from.Arch).
			WithRemedy("make one, or give 'imgbuild release create' --replaces %s", from.Name)
	case target.Commit == from.Commit:
		return Move{}, errCurrent
	case target.Sequence <= from.Sequence:
		return Move{}, target.CheckFollows(from)
	}
	if err := target.Verify(target.Key); err != nil {
		return Move{}, stop{err}
	}
	if id := release.KeyID(target.Key); !slices.Contains(n.report.Keys, id) {
		return Move{}, stop{fmt.Errorf("%s is signed with the key %s, and the node trusts only %s: release the build again with that key",
			target, id, strings.Join(n.report.Keys, ", "))}
	}
	if err := cmp.Or(target.CheckFollows(from), n.checkKeys(target.OS()), stack.CheckPair(target.Kubernetes, target.Etcd)); err != nil {
		return Move{}, stop{err}
	}
	if rejection, found := clusterstate.RejectionOf(target.Commit, n.report.Rejected); found && !rejection.ByOperator && !retry {
		return Move{}, stop{problem.Errorf("%s was rolled back there, as %s", target, rejection.Reason).WithRemedy("make a new release, or give --retry")}
	}
	move := Move{From: from, To: target.OS()}
	if n.report.Previous.Commit == target.Commit {
		return move, nil
	}
	delta, found := target.DeltaFrom(from.Commit)
	if !found {
		delta, found = target.DeltaFrom(n.report.Previous.Commit)
	}
	move.Download, move.Whole = delta.Download, !found
	if move.Whole {
		move.Download = target.Whole.Download
	}
	return move, nil
}

// PlanRollback returns the way back, for the nodes that run a release, to what each ran before.
func (c *Cluster) PlanRollback(choice Choice) (Plan, error) {
	sequence := choice.Release
	if sequence == 0 {
		// After a rollback this is still the release that was left, so a second one goes no further.
		sequence = c.last.Release
		for _, n := range c.nodes {
			sequence = max(sequence, n.report.Running.Sequence)
		}
	}
	if sequence == 0 {
		return Plan{}, errors.New("no node has been upgraded, so there is nothing to go back from")
	}
	// A rollout to a release also takes nodes to earlier ones, where it has no build for them.
	var brought []clusterstate.Target
	if c.last.Release == sequence && !c.last.Rollback {
		brought = c.last.Targets
	}
	return c.plan(Plan{Release: sequence, Rollback: true}, choice, func(n node) (Move, error) {
		from, to := n.report.Running, n.report.Previous
		switch {
		case from.Sequence != sequence && !slices.Contains(brought, clusterstate.Target{Sequence: from.Sequence, Commit: from.Commit}):
			return Move{}, errCurrent
		case n.report.Phase == clusterstate.PhaseOnTrial:
			return Move{}, problem.New("its release is still on trial", "run this again when that has ended")
		case to.Commit == "":
			return Move{}, errors.New("it has no earlier release on its disk: release the old build again")
		}
		if err := cmp.Or(from.CheckDataMoves(to), n.checkKeys(to)); err != nil {
			return Move{}, stop{fmt.Errorf("%w; --role worker takes the workers back alone", err)}
		}
		return Move{From: from, To: to}, nil
	})
}

func (n node) checkKeys(to release.OS) error {
	if !n.report.NeedsKeys {
		return nil
	}
	return to.CheckManagesKeys()
}
