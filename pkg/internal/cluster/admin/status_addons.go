package admin

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/pkg/internal/cluster/workloads"
)

// checkAddOns reports workloads that cannot start, Services without an address, and nodes that the add-ons do not reach.
func (f *Fleet) checkAddOns(ctx context.Context, s *Status, c listing) {
	if c.spec.usable() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 3*quickTimeout)
	defer cancel()
	err := errors.Join(f.checkWorkloads(ctx, s, c), f.checkServices(ctx, s, c), f.checkEarlierNodes(ctx, s, c))
	if err != nil {
		s.Notes = append(s.Notes, plain("Not all workloads were checked: "+f.api.Explain(err).Error()+"."))
	}
}

func (f *Fleet) checkWorkloads(ctx context.Context, s *Status, c listing) error {
	if err := f.readManifests(ctx, &c.spec); err != nil {
		return err
	} else if c.spec.unreadable != nil {
		s.problem("%v", c.spec.unreadable)
	}
	unready, err := workloads.Check(ctx, f.kube, c.spec.Spec)
	for _, w := range unready {
		if w.Stuck {
			s.problem("%s", w)
		} else {
			s.Notes = append(s.Notes, plain(w.String()+"."))
		}
	}
	return err
}

func (f *Fleet) checkServices(ctx context.Context, s *Status, c listing) error {
	services, err := f.kube.Services("").List(ctx, metav1.ListOptions{FieldSelector: "spec.type=LoadBalancer"})
	if err != nil {
		return kubeclient.IgnoreNotFound(err)
	}
	var held []string
	for _, node := range c.nodes {
		if kubeclient.IsReady(node) {
			held = append(held, strings.Split(node.Annotations[clusterstate.HeldAnnotation], ",")...)
		}
	}
	for _, service := range services.Items {
		switch own := meta.FindStatusCondition(service.Status.Conditions, clusterstate.LoadBalancerCondition); {
		case own == nil:
		case own.Status != metav1.ConditionTrue:
			s.problem("Service %s/%s has no address: %s", service.Namespace, service.Name, own.Message)
		case len(c.spec.ServiceAddresses) > 0 && !slices.Contains(held, own.Message) && time.Since(own.LastTransitionTime.Time) > time.Minute:
			s.problem("no node holds %s for Service %s/%s: check that no other machine has that address, and that a Ready node can serve it",
				own.Message, service.Namespace, service.Name)
		}
	}
	return nil
}

// checkEarlierNodes matters while an upgrade has reached the control planes, and not yet all workers.
func (f *Fleet) checkEarlierNodes(ctx context.Context, s *Status, c listing) error {
	earlier := slices.DeleteFunc(unionOfKeys(c.nodes, nil), func(name string) bool {
		return !kubeclient.IsReady(c.nodes[name]) || c.nodes[name].Labels[clusterstate.AddOnsLabel] == "true"
	})
	if len(earlier) > 0 && len(c.spec.Registries) > 0 {
		s.problem("the release on %s does not follow [[registries]]: see 'imgbuild upgrade plan'", some(earlier))
	}
	if len(earlier) == 0 || !c.spec.EnforcesPolicy() {
		return nil
	}
	policies, err := f.kube.NetworkPolicies().List(ctx, metav1.ListOptions{Limit: 1})
	if err == nil && len(policies.Items) > 0 {
		s.problem("the release on %s does not enforce NetworkPolicy, so pods there are open: see 'imgbuild upgrade plan'", some(earlier))
	}
	return kubeclient.IgnoreNotFound(err)
}

// AwaitWorkloads returns once every workload of a plan is ready.
func (a Applier) AwaitWorkloads(ctx context.Context, plan *Plan, timeout time.Duration) error {
	return a.await(ctx, timeout, func(ctx context.Context) (string, error) {
		unready, err := workloads.Check(ctx, a.kube, plan.next)
		if err != nil || len(unready) == 0 {
			return pendingOn(err), nil
		}
		// One that is stuck says more than one that waits for it.
		first := unready[max(0, slices.IndexFunc(unready, func(w workloads.Unready) bool { return w.Stuck }))]
		return first.Name.String() + " (" + first.Reason + ")", nil
	})
}
