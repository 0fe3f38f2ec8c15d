// Package nodelabels gives each Node its role, and the labels and taints of its inventory row.
// It goes by the records and the Spec, never by what a node says of itself.
package nodelabels

import (
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"imgbuild/controller/internal/view"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/records"
)

// Run returns when ctx ends.
func Run(ctx context.Context, cluster *view.View) {
	loop := view.NewLoop("set the labels and taints", func(ctx context.Context, name string) error { return update(ctx, cluster, name) })
	all := func() {
		for _, name := range cluster.Nodes.GetStore().ListKeys() {
			loop.Add(name)
		}
	}
	cluster.OnSpec(all)
	view.OnChange(cluster.Public, func(*corev1.ConfigMap) { all() })
	view.OnChange(cluster.Nodes, func(node *corev1.Node) { loop.Add(node.Name) })
	view.OnChange(cluster.Records, func(record *corev1.ConfigMap) {
		for _, prefix := range []string{clusterstate.MachineName(""), clusterstate.GivenName("")} {
			if name, found := strings.CutPrefix(record.Name, prefix); found {
				loop.Add(name)
			}
		}
	})
	loop.Run(ctx, 4)
}

func update(ctx context.Context, cluster *view.View, name string) error {
	node := cluster.Node(name)
	machine, err := cluster.Machine(name)
	if err != nil || node == nil || !machine.Exists() {
		return err
	}
	given, err := view.Read[clusterstate.Given](cluster, clusterstate.GivenName(name))
	if err != nil {
		return err
	}
	spec := cluster.Spec()
	w := want(spec.Spec, machine.Record, cluster.RowOf(spec, machine.Record), settingsVersion(cluster))

	// The record grows before the Node does and shrinks after it, so a crash strands nothing.
	if given, err = remember(ctx, cluster, name, given, union(given.Record, w.given)); err != nil {
		return err
	}
	if patch, needed := w.patch(node, given.Record); needed {
		text, err := json.Marshal(patch)
		if err != nil {
			return err
		}
		if _, err := cluster.Client.Nodes().Patch(ctx, name, types.MergePatchType, text, metav1.PatchOptions{}); err != nil {
			return err
		}
		slog.Info("changed a Node", "node", name, "patch", string(text))
	}
	_, err = remember(ctx, cluster, name, given, w.given)
	return err
}

func remember(ctx context.Context, cluster *view.View, name string, stored records.Stored[clusterstate.Given], given clusterstate.Given,
) (records.Stored[clusterstate.Given], error) {
	if slices.Equal(stored.Record.Labels, given.Labels) && slices.Equal(stored.Record.Taints, given.Taints) {
		return stored, nil
	}
	stored.Record = given
	return records.Write(ctx, cluster.Client, clusterstate.GivenName(name), "", stored)
}

func settingsVersion(cluster *view.View) string {
	if public := view.Get[*corev1.ConfigMap](cluster.Public, clusterstate.PublicNamespace+"/"+clusterstate.PublicName); public != nil {
		return public.ResourceVersion
	}
	return ""
}
