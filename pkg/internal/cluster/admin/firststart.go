package admin

import (
	"context"
	"fmt"
	"time"

	"imgbuild/internal/api/clusterspec"
)

// PlanAfterFirstStart is for a Plan that has failed. If that is because no control plane could
// start with the settings of its image, it sends them the directory's, and plans once the cluster
// runs. Otherwise it returns failure.
func (a Applier) PlanAfterFirstStart(ctx context.Context, failure error, timeout time.Duration) (*Plan, error) {
	spec, err := a.directory.Spec()
	if err != nil {
		return nil, failure
	}
	all := a.findControlPlanes(ctx, listing{})
	waiting := filterControlPlanes(all, func(c ControlPlane) bool { return c.AwaitsSettings })
	if len(waiting) == 0 || len(filterControlPlanes(all, func(c ControlPlane) bool { return c.Serving })) > 0 {
		return nil, failure
	}

	// No cluster runs yet whose credentials could stand in for those that the checkout lacks.
	if err := keepCredentials(&spec, clusterspec.Spec{}); err != nil {
		return nil, err
	}
	a.say("Sending the settings to %s, which could not start with the earlier ones", list(namesOf(waiting)))
	for _, c := range waiting {
		if err := order(ctx, c, func(ctx context.Context, host string) error { return a.members.SendFirstSpec(ctx, host, spec) }); err != nil {
			return nil, err
		}
	}
	err = a.await(ctx, timeout, func(ctx context.Context) (string, error) {
		for _, c := range a.askAgain(ctx, waiting) {
			if c.AwaitsSettings && c.SpecDigest == spec.Digest() {
				return "", fmt.Errorf("%s still cannot start: %s", c.Name, c.SpecProblem)
			}
		}
		if c, err := a.quickListing(ctx); err != nil || c.spec.secret == nil {
			return list(namesOf(waiting)) + " to serve", nil //nolint:nilerr // The API is down until then.
		}
		return "", nil
	})
	if err != nil {
		return nil, err
	}
	return a.Plan(ctx)
}
