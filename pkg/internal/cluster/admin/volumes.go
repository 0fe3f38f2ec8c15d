package admin

import (
	"context"

	"imgbuild/internal/kube/kubeclient"
	"imgbuild/pkg/internal/cluster/removal"
)

// VolumesOn names the volumes on a node's own disk. If the API cannot tell, it says so and returns none, because a
// cluster that is down is a reason to replace a machine.
func (f *Fleet) VolumesOn(ctx context.Context, node string) []string {
	ctx, cancel := context.WithTimeout(ctx, quickTimeout)
	defer cancel()
	volumes, err := removal.Volumes(ctx, f.kube, node)
	if kubeclient.IgnoreNotFound(err) != nil {
		f.say("Warning: cannot list the volumes on %s: %v", node, f.api.Explain(err))
	}
	return plainAll(volumes)
}
