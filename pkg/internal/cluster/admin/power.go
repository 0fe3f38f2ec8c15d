package admin

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/drain"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

// PowerOptions say how to reboot a node, or shut it down.
type PowerOptions struct {
	Off, NoDrain, NoWait bool
	// Timeout bounds the drain, and then the reboot.
	Timeout time.Duration
	// Confirm gets a sentence on what follows.
	Confirm func(risk string) error
}

// Power reboots nodes, and shuts them down.
type Power struct{ *Fleet }

// Power returns the part that reboots nodes, and shuts them down.
func (f *Fleet) Power() Power { return Power{f} }

// Order returns once the node is Ready again, or has begun to shut down. After a failure it is as it was.
func (p Power) Order(ctx context.Context, name string, options PowerOptions) (Outcome, error) {
	c, err := p.managedListing(ctx)
	if err != nil {
		return Outcome{}, err
	}
	if err := cmp.Or(c.checkTakesOrder(name), p.checkQuorumWithout(ctx, c, name)); err != nil {
		return Outcome{}, err
	}
	node := c.nodes[name]
	drains := !options.NoDrain && len(c.nodes) > 1
	if err := options.Confirm(c.powerRisk(name, options.Off, drains)); err != nil {
		return Outcome{}, err
	}
	earlier, _ := clusterstate.PowerOrderIn(node.Annotations)
	order := clusterstate.PowerOrder{Off: options.Off, BootID: node.Status.NodeInfo.BootID, Uncordon: drains && !node.Spec.Unschedulable || earlier.Uncordon}
	if drains {
		err = p.drain(ctx, name, options.Timeout)
	}
	if err == nil {
		err = p.deliver(ctx, name, order)
	}
	if err != nil {
		return Outcome{}, errors.Join(err, p.takeBack(context.WithoutCancel(ctx), name, order))
	}
	outcome := Outcome{Name: name, Changed: true}
	if options.Off || options.NoWait {
		return outcome, nil
	}
	return outcome, p.await(ctx, options.Timeout, func(ctx context.Context) (string, error) {
		if _, pending, err := p.readOrder(ctx, name); err != nil || pending {
			return name + " to be Ready again", nil //nolint:nilerr // The API may be on that node.
		}
		return "", nil
	})
}

func (c listing) checkTakesOrder(name string) error {
	node, exists := c.nodes[name]
	switch report, _ := settingsReport(node); {
	case !exists:
		return problem.New("the cluster has no node "+name, "see 'imgbuild nodes list'")
	case kubeclient.ReadyCondition(node).Status == corev1.ConditionUnknown:
		return problem.New(name+" is off, or does not reach the cluster", "use its power button")
	case !report.TakesOrders:
		return problem.New(name+" is still starting, or has a release that takes no such order", "try again in a minute, or upgrade it")
	case isGoingDown(node):
		return problem.New(name+" is going down already", "see 'imgbuild cluster status'")
	}
	return nil
}

func isGoingDown(node corev1.Node) bool {
	order, _ := clusterstate.PowerOrderIn(node.Annotations)
	return order.Accepted && order.BootID == node.Status.NodeInfo.BootID
}

// checkQuorumWithout spares a drain that the node's own check would make useless.
func (p Power) checkQuorumWithout(ctx context.Context, c listing, name string) error {
	if c.role(name) != nodeconfig.ControlPlane {
		return nil
	}
	controlPlanes := p.findControlPlanes(ctx, c)
	others := slices.DeleteFunc(memberNames(controlPlanes, c), func(other string) bool { return other == name })
	down := slices.DeleteFunc(slices.Clone(others), func(other string) bool {
		i := slices.IndexFunc(controlPlanes, named(other))
		return (i >= 0 && controlPlanes[i].Serving || p.members == nil) && !isGoingDown(c.nodes[other])
	})
	if len(down) > 0 && len(others)-len(down) <= (len(others)+1)/2 {
		return problem.Errorf("without %s etcd would lose its quorum, as %s is down", name, list(down)).WithRemedy("start or remove that first")
	}
	return nil
}

func (c listing) powerRisk(name string, off, drains bool) string {
	risk := "This reboots " + name + "."
	if off {
		risk = "This switches " + name + " off, and only somebody at the machine can switch it on again."
	}
	if drains {
		risk += " Its pods are evicted first."
	} else {
		risk += " Its pods stop with it."
	}
	if slices.Equal(memberNames(nil, c), []string{name}) {
		risk += " It is the only control plane, so the API is down until it is back."
	}
	return risk
}

func (p Power) drain(ctx context.Context, name string, timeout time.Duration) error {
	if err := drain.Cordon(ctx, p.kube.REST(), name, true); err != nil {
		return p.api.Explain(err)
	}
	pods := drain.New(name, drain.ForReboot)
	err := p.await(ctx, timeout, func(ctx context.Context) (string, error) {
		blocker, err := pods.Evict(ctx, p.kube.REST())
		if blocker != "" {
			blocker = "the drain, as " + blocker
		}
		return blocker, p.api.Explain(err)
	})
	if err != nil && ctx.Err() == nil {
		return problem.Errorf("%w", err).WithRemedy("make room for its pods elsewhere, or give --no-drain")
	}
	return err
}

func (p Power) deliver(ctx context.Context, name string, order clusterstate.PowerOrder) error {
	if err := p.kube.Annotate(ctx, name, clusterstate.PowerAnnotation, order.String()); err != nil {
		return p.api.Explain(err)
	}
	return p.await(ctx, orderTimeout, func(ctx context.Context) (string, error) {
		answer, pending, err := p.readOrder(ctx, name)
		switch {
		case answer.Refusal != "":
			return "", errors.New(name + " refuses, as " + plain(answer.Refusal))
		case err != nil || pending && !answer.Accepted:
			return name + " to take the order", nil //nolint:nilerr // The API goes with a control plane that has taken it.
		}
		return "", nil
	})
}

func (p Power) readOrder(ctx context.Context, name string) (order clusterstate.PowerOrder, pending bool, _ error) {
	node, err := p.kube.Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return order, false, err
	}
	order, pending = clusterstate.PowerOrderIn(node.Annotations)
	return order, pending, nil
}

// takeBack keeps a node from carrying out an order that nobody waits for.
func (p Power) takeBack(ctx context.Context, name string, order clusterstate.PowerOrder) error {
	if answer, _, _ := p.readOrder(ctx, name); answer.Accepted {
		return nil
	}
	err := p.kube.Annotate(ctx, name, clusterstate.PowerAnnotation, "")
	if err == nil && order.Uncordon {
		err = drain.Cordon(ctx, p.kube.REST(), name, false)
	}
	if err != nil {
		return problem.Unfinishedf("%s may stay cordoned, and may still take the order (%w): run the command again", name, p.api.Explain(err))
	}
	return nil
}
