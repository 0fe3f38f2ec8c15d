package enrolserver

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/controller/internal/view"
	"imgbuild/internal/api/clusterstate"
)

// readFoundings returns the foundings whose machines the cluster takes. They change only at a
// restore, which restarts the controller.
func readFoundings(ctx context.Context, cluster *view.View) ([]string, error) {
	var kubeSystem corev1.Namespace
	err := view.Retry(ctx, "read the cluster's founding", func() error {
		return cluster.Client.REST().Get().AbsPath(clusterstate.FoundingPath).Do(ctx).Into(&kubeSystem)
	})
	return clusterstate.Foundings(kubeSystem.ObjectMeta), err
}
