package admin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/memberapi"
)

// Await returns once the controller, and each control plane and node that runs, have dealt with
// the plan. It returns a sentence for each thing that they could not do.
func (f *Fleet) Await(ctx context.Context, plan *Plan, timeout time.Duration) (problems []string, err error) {
	running := those(plan.controlPlanes, func(c ControlPlane) bool { return c.Serving && c.Phase == memberapi.Member })
	for _, other := range plan.controlPlanes {
		if !other.Serving {
			f.say("Not waiting for %s, which catches up when it runs: %s", other.Name, other.Summary())
		}
	}
	var nodes nodeProgress
	err = f.await(ctx, timeout, func(ctx context.Context) (string, error) {
		problems = nil
		var behind []string
		for _, member := range f.askAgain(ctx, running) {
			if !member.Serving || member.SpecDigest != plan.Digest {
				behind = append(behind, member.Name)
			} else if member.SpecProblem != "" {
				problems = append(problems, member.Name+": "+member.SpecProblem)
			}
		}
		applied, answers, err := f.readApplied(ctx, plan.Digest)
		if applied.SpecDigest == plan.Digest {
			problems = append(problems, plainAll(applied.Problems)...)
		}
		switch {
		case err != nil:
			return "", err
		case len(behind) > 0:
			return list(behind) + " to take up the settings", nil
		case !answers:
			return "the API server to answer", nil
		case applied.SpecDigest != plan.Digest:
			return "the controller to apply the manifests", nil
		}
		var pending string
		nodes, pending = f.observeNodes(ctx, plan)
		return pending, nil
	})
	problems = append(problems, nodes.problems...)
	if len(nodes.silent) > 0 {
		f.say("Not confirmed by %s: a node that is down, still joining or on an earlier release catches up by itself.", some(nodes.silent))
	}
	if err != nil && !errors.Is(err, errOvertaken) {
		err = fmt.Errorf("%w: the cluster has the settings and goes on with them; see 'imgbuild cluster status'", err)
	}
	return problems, err
}

// readApplied takes silence for an API server that restarts with its new arguments.
func (f *Fleet) readApplied(ctx context.Context, digest string) (applied clusterstate.Applied, answers bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, quickTimeout)
	defer cancel()
	if stored, err := f.readSpec(ctx); err == nil && stored.usable() == nil && stored.Digest() != digest {
		return applied, true, errOvertaken
	}
	applied, failure := getRecord[clusterstate.Applied](ctx, f, clusterstate.AppliedName)
	return applied, failure == nil, nil
}
