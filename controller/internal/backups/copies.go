package backups

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/controller/internal/view"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/kube/records"
	"imgbuild/internal/sys/backoff"
)

// keepers is how many workers have a copy.
const keepers = 2

// orderCopies has workers fetch the newest backup of any control plane. It returns when ctx ends.
func orderCopies(ctx context.Context, cluster *view.View) {
	for backoff.Sleep(ctx, lookInterval) {
		order := newestBackup(cluster)
		if order.Name == "" {
			continue
		}
		nodes := view.List[*corev1.Node](cluster.Nodes)
		chosen := chooseKeepers(nodes, cluster.IsControlPlane)
		for _, node := range nodes {
			var wanted string
			if slices.Contains(chosen, node.Name) {
				wanted = order.String()
			}
			if node.Annotations[clusterstate.BackupAnnotation] != wanted {
				_ = cluster.Client.Annotate(ctx, node.Name, clusterstate.BackupAnnotation, wanted) // The next look tries again.
			}
		}
	}
}

func newestBackup(cluster *view.View) (order clusterstate.BackupOrder) {
	for _, configMap := range cluster.OfKind(clusterstate.KindBackup) {
		status, err := records.Decode[clusterstate.BackupStatus](configMap)
		if node := cluster.Node(status.Record.Node); err == nil && node != nil && kubeclient.IsReady(*node) && status.Record.Last > order.Name {
			order = clusterstate.BackupOrder{Name: status.Record.Last, From: kubeclient.InternalIP(*node)}
		}
	}
	return order
}

// chooseKeepers takes Ready workers with a disk, and stays with those that it has.
func chooseKeepers(nodes []*corev1.Node, isControlPlane func(name string) bool) []string {
	var present, others []string
	for _, node := range nodes {
		switch {
		case !kubeclient.IsReady(*node) || node.Labels[clusterstate.VolumesLabel] != "true":
		case !clusterstate.ReportIn(node.Annotations).TakesOrders || isControlPlane(node.Name):
		case node.Annotations[clusterstate.BackupAnnotation] != "":
			present = append(present, node.Name)
		default:
			others = append(others, node.Name)
		}
	}
	slices.Sort(present)
	slices.Sort(others)
	all := append(present, others...)
	return all[:min(len(all), keepers)]
}
