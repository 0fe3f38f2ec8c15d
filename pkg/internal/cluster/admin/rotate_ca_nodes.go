package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

// bringNodesAlong returns once every node that runs has followed the trust.
func (r *caRotator) bringNodesAlong(ctx context.Context, trust clusterspec.Trust) error {
	// Pods find the CAs in this ConfigMap. It also shows that a controller manager of this phase leads.
	err := r.await(ctx, r.options.Timeout, func(ctx context.Context) (string, error) {
		published, err := r.kube.ConfigMaps(metav1.NamespaceSystem).Get(ctx, "kube-root-ca.crt", metav1.GetOptions{})
		if err != nil || published.Data["ca.crt"] != trust.CAs {
			return "the controller manager to publish the CAs", nil //nolint:nilerr // The endpoint may be moving.
		}
		return "", nil
	})
	if err != nil {
		return err
	}
	return r.await(ctx, r.options.Timeout, func(ctx context.Context) (string, error) {
		c, err := r.managedListing(ctx)
		if err == nil && c.spec.Trust != trust {
			err = r.editSpec(ctx, c.spec, func(spec *clusterspec.Spec) { spec.Trust = trust })
		}
		if err != nil {
			return pendingOn(err), nil
		}
		behind := slices.DeleteFunc(c.nodesWithout(trust), func(name string) bool {
			return kubeclient.ReadyCondition(c.nodes[name]).Status == corev1.ConditionUnknown || slices.Contains(r.options.Without, name)
		})
		if len(behind) == 0 {
			return "", nil
		}
		report, _ := settingsReport(c.nodes[behind[0]])
		return strings.TrimSuffix("the CAs to reach "+some(behind)+": "+report.Problem, ": "), nil
	})
}

// nodesWithout names the Nodes that have not followed a trust.
func (c listing) nodesWithout(trust clusterspec.Trust) []string {
	return slices.DeleteFunc(unionOfKeys(c.nodes, nil), func(name string) bool {
		report, _ := settingsReport(c.nodes[name])
		return report.Trust == trust.Digest()
	})
}

// describeMissed says how each node that was off comes back.
func (result *CARotation) describeMissed(c listing, trust clusterspec.Trust) {
	note := func(format string, args ...any) {
		result.Notes = append(result.Notes, plain(fmt.Sprintf(format, args...)))
	}
	var returning, needToken, earlier []string
	result.Missed = c.nodesWithout(trust)
	for _, name := range result.Missed {
		switch report, _ := settingsReport(c.nodes[name]); {
		case !report.FollowsKeys:
			earlier = append(earlier, name)
		case c.role(name) == nodeconfig.ControlPlane:
			note("%s has the old keys. When it is on again, run 'imgbuild cluster rotate-ca --catch-up %[1]s'.", name)
		case c.machines[name].DeviceID == "":
			needToken = append(needToken, name)
		default:
			returning = append(returning, name)
		}
	}
	if len(returning) > 0 {
		note("These were off, and take the new CA when they return: %s.", some(returning))
	}
	if len(needToken) > 0 {
		note("These were off and have never enrolled, so they need 'imgbuild nodes readmit' and a new token: %s.", some(needToken))
	}
	if len(earlier) > 0 {
		note("These may have a release that cannot follow, and must then be installed again: %s.", some(earlier))
	}
}

// CatchUp gives today's keys to a member of etcd that was off during a rotation. The operator vouches for the machine
// at its address, which can prove only a former CA.
func (m Membership) CatchUp(ctx context.Context, name string, timeout time.Duration, confirm func(address string) error) (Outcome, error) {
	if _, unfinished, err := m.directory.Rotation(); err != nil || unfinished {
		return Outcome{}, cmp.Or(err, problem.New("a rotation is unfinished", "first run 'imgbuild cluster rotate-ca --without "+name+"'"))
	}
	authorities, authoritiesErr := m.directory.Authorities()
	keyring, keyringErr := m.directory.Keyring()
	holder, holderErr := m.directory.KeyHolderForFormerCAs()
	if err := cmp.Or(authoritiesErr, keyringErr, holderErr); err != nil {
		return Outcome{}, err
	}
	all, _, err := m.reachControlPlanes(ctx)
	if err != nil {
		return Outcome{}, err
	}
	members := inEtcd(all)
	i := slices.IndexFunc(members, named(name))
	if i < 0 {
		return Outcome{}, problem.New(name+" is no member of etcd, and so gets no keys", "install it again from a new image")
	}
	// Of the clients here, only holder accepts a former CA.
	lenient := *m.Fleet
	lenient.members = holder
	member := lenient.askAgain(ctx, members[i:i+1])[0]
	switch {
	case !member.answers():
		return Outcome{}, problem.Errorf("%s does not answer (%s)", name, member.Unreachable).WithRemedy("switch it on")
	case member.Keys == nil:
		return Outcome{}, problem.Errorf("the release on %s cannot change its keys", name).WithRemedy("install it again from a new image")
	case member.Keys.Authorities == authorities.Digest():
		return Outcome{Name: name}, nil
	}
	if err := confirm(member.Address); err != nil {
		return Outcome{}, err
	}
	if !keyring.IsEmpty() {
		if err := order(ctx, member, func(ctx context.Context, host string) error { return holder.SetKeyring(ctx, host, keyring) }); err != nil {
			return Outcome{}, err
		}
	}
	return Outcome{Name: name, Changed: true}, lenient.changeKeys(ctx, authoritiesChange(holder, member, []ControlPlane{member}, authorities), timeout)
}
