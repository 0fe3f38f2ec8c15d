// Package applier keeps the add-ons and the user's manifests applied. Of the user's objects it deletes only a Job
// that it replaces, and the Spec's removals: a file that goes missing must not take a workload with it unasked.
package applier

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"imgbuild/controller/internal/view"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/records"
	"imgbuild/internal/sys/backoff"
)

const (
	// A round is followed by a rest of restFactor times its length, within these bounds.
	shortestRest, longestRest = 30 * time.Second, 10 * time.Minute
	restFactor                = 20

	// An object gets several tries in a round, as a kind or a webhook that the same round
	// has made takes a moment to answer.
	tries    = 4
	tryPause = 2 * time.Second

	maxProblems = 50
)

// Run returns when ctx ends. ca is the cluster's, as PEM.
func Run(ctx context.Context, cluster *view.View, ca []byte) {
	const key = "the cluster"
	var loop *view.Loop
	var metricsReady *atomic.Bool
	loop = view.NewLoop("apply the manifests", func(ctx context.Context, _ string) error {
		spec := cluster.Spec()
		whole, err := records.ReadParts(ctx, cluster.Client, spec.Spec)
		if err != nil {
			return err
		}
		around, err := newApplier(cluster.Client).survey(ctx, whole)
		if err != nil {
			return err
		}
		around.CA, around.ServesMetrics = ca, around.ServesMetrics || metricsReady.Load()
		steps, problems := plan(whole, around)
		began := time.Now()
		steps = try(ctx, cluster, spec, steps)
		loop.AddAfter(key, min(max(restFactor*time.Since(began), shortestRest), longestRest))
		for i := 1; i < tries && len(steps) > 0; i++ {
			backoff.Sleep(ctx, tryPause)
			steps = try(ctx, cluster, spec, steps)
		}
		if ctx.Err() != nil || cluster.Spec() != spec {
			return ctx.Err()
		}
		for _, s := range steps {
			problems = append(problems, fmt.Sprintf("%s: %s: %.500s", s.origin, s.object, s.failure))
		}
		return record(ctx, cluster, spec.Digest, problems)
	})
	loop.Timeout = 30 * time.Minute
	metricsReady = watchMetricsServer(ctx, cluster.Client, func() { loop.Add(key) })
	cluster.OnSpec(func() { loop.Add(key) })
	loop.Add(key)
	loop.Run(ctx, 1)
}

// try returns the steps that failed. It gives up on a Spec that has been replaced.
func try(ctx context.Context, cluster *view.View, spec *view.Spec, steps []step) (failed []step) {
	applier := newApplier(cluster.Client)
	for _, s := range steps {
		switch {
		case cluster.Spec() != spec:
			return nil
		case s.origin == removalOrigin && slices.ContainsFunc(failed, func(other step) bool { return !other.remove && other.origin != addonOrigin }):
			// What has failed may be its replacement.
			s.failure = errors.New("it stays until every object of the directory is applied")
		case s.remove:
			s.failure = applier.removeUnless(ctx, s.object, s.namesakes)
		case runsOnce(s.object):
			s.failure = onceRunner{applier, cluster}.run(ctx, s.object)
		default:
			s.failure = applier.applyMarked(ctx, s.object)
		}
		if s.failure != nil {
			failed = append(failed, s)
		}
	}
	return failed
}

func record(ctx context.Context, cluster *view.View, digest string, problems []string) error {
	if more := len(problems) - maxProblems; more > 0 {
		problems = append(problems[:maxProblems], fmt.Sprintf("and %d more", more))
	}
	stored, err := view.Read[clusterstate.Applied](cluster, clusterstate.AppliedName)
	if err != nil || stored.Record.SpecDigest == digest && slices.Equal(stored.Record.Problems, problems) {
		return err
	}
	for _, problem := range problems {
		slog.Warn("cannot apply an object", "cause", problem)
	}
	stored.Record = clusterstate.Applied{Version: clusterstate.Version, SpecDigest: digest, Problems: problems}
	_, err = records.Write(ctx, cluster.Client, clusterstate.AppliedName, "", stored)
	return err
}
