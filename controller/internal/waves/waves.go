// Package waves gives the nodes their turns at new settings: one node of each pool first, then ever more at a time.
// All that it knows is on the Nodes, so replicas that see the same give the same orders.
package waves

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/controller/internal/view"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
)

// Run returns when ctx ends.
func Run(ctx context.Context, cluster *view.View) {
	const key = "the nodes"
	loop := view.NewLoop("order the settings", func(ctx context.Context, _ string) error { return giveOrders(ctx, cluster) })
	// In a large cluster Nodes change all the time, and each round looks at all.
	soon := func() {
		loop.AddAfter(key, time.Second/4+time.Duration(len(cluster.Nodes.GetStore().ListKeys()))*time.Millisecond)
	}
	cluster.OnSpec(soon)
	view.OnChange(cluster.Nodes, func(*corev1.Node) { soon() })
	view.OnChange(cluster.Records, func(*corev1.ConfigMap) { soon() })
	loop.Run(ctx, 1)
}

func giveOrders(ctx context.Context, cluster *view.View) (err error) {
	spec := cluster.Spec()
	digests := clusterstate.DigestsOf(spec.Spec)
	var nodes []node
	for _, object := range view.List[*corev1.Node](cluster.Nodes) {
		if machine, err := cluster.Machine(object.Name); err == nil && machine.Exists() {
			wanted := clusterstate.SetupOf(spec.Spec, digests, cluster.RowOf(spec, machine.Record), machine.Record.Role)
			nodes = append(nodes, describe(object, machine.Record.Role, wanted))
		}
	}
	for name, order := range nextOrders(nodes, spec.Digest, spec.Move.Step) {
		err = errors.Join(err, kubeclient.IgnoreNotFound(cluster.Client.Annotate(ctx, name, clusterstate.SettingsOrderAnnotation, order.String())))
	}
	return err
}
