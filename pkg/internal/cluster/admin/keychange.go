package admin

import (
	"cmp"
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/text/problem"
)

// inEtcd returns the control planes that are members of etcd. Only those are sent keys: any other may be in
// a thief's hands.
func inEtcd(controlPlanes []ControlPlane) []ControlPlane {
	members := etcdMembers(controlPlanes)
	return filterControlPlanes(controlPlanes, func(c ControlPlane) bool {
		return slices.ContainsFunc(members, func(member memberapi.EtcdMember) bool { return member.Name == c.Name })
	})
}

// keysOf returns the zero value for a control plane that has reported none.
func keysOf(c ControlPlane) memberapi.Keys { return *cmp.Or(c.Keys, &memberapi.Keys{}) }

// checkKeysCanChange fails unless each of these control planes can take new keys, and will keep them.
func checkKeysCanChange(members []ControlPlane, c listing) error {
	if len(members) == 0 {
		return problem.New("no control plane answers on its member port", "see 'imgbuild cluster status'")
	}
	for _, member := range members {
		report, _ := clusterstate.Decode[clusterstate.NodeRelease](c.nodes[member.Name].Annotations[clusterstate.ReleaseAnnotation]) // It may have none.
		switch {
		case !member.Serving:
			return problem.Errorf("%s does not serve (%s)", member.Name, member.Summary()).WithRemedy("start or remove it")
		case member.Keys == nil:
			return problem.Errorf("the release on %s cannot change its keys", member.Name).WithRemedy("upgrade the control planes first")
		case report.Phase == clusterstate.PhaseDeploying || report.Phase == clusterstate.PhaseOnTrial:
			return problem.Errorf("%s is trying a release, and may go back", member.Name).WithRemedy("wait until its upgrade has ended")
		}
	}
	return nil
}

// keyChange gives one control plane other keys, with which it restarts pods.
type keyChange struct {
	// what names the keys for the operator.
	what   string
	member ControlPlane
	// running are all that take part. They serve again before the next one restarts.
	running []ControlPlane
	has     func(memberapi.Keys) bool
	send    func(ctx context.Context, host string) error
}

// changeKeys returns once the member serves with the keys.
func (f *Fleet) changeKeys(ctx context.Context, change keyChange, timeout time.Duration) error {
	if now := f.askAgain(ctx, []ControlPlane{change.member})[0]; !change.has(keysOf(now)) {
		if err := order(ctx, change.member, change.send); err != nil {
			return err
		}
	}
	return f.await(ctx, timeout, func(ctx context.Context) (string, error) {
		for _, member := range f.askAgain(ctx, change.running) {
			keys := keysOf(member)
			if !member.Serving || member.Name == change.member.Name && (!keys.InForce || !change.has(keys)) {
				return change.member.Name + " to take up " + change.what, nil
			}
		}
		return "", nil
	})
}

// retry repeats a request while the API server restarts, or the endpoint moves. A refusal ends it.
func (f *Fleet) retry(ctx context.Context, timeout time.Duration, request func(context.Context) error) error {
	return f.await(ctx, timeout, func(ctx context.Context) (string, error) {
		err := request(ctx)
		if apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
			return "", f.api.Explain(err)
		}
		return pendingOn(f.api.Explain(err)), nil
	})
}
