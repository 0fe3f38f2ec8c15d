package drain

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"imgbuild/internal/kube/apilist"
)

// Pod holds the fields of a pod that decide how it is drained.
type Pod struct {
	Metadata struct {
		Namespace   string                  `json:"namespace"`
		Name        string                  `json:"name"`
		UID         types.UID               `json:"uid"`
		Deleted     *metav1.Time            `json:"deletionTimestamp"`
		Owners      []metav1.OwnerReference `json:"ownerReferences"`
		Annotations struct {
			Mirror string `json:"kubernetes.io/config.mirror"`
		} `json:"annotations"`
	} `json:"metadata"`
	Status struct {
		Phase string `json:"phase"`
	} `json:"status"`
}

// List returns the pods of a node. T is Pod, or a type that embeds it and reads more fields.
func List[T any](ctx context.Context, client *rest.RESTClient, node string) ([]T, error) {
	return apilist.All[T](ctx, func() *rest.Request {
		return client.Get().AbsPath("/api/v1/pods").Param("fieldSelector", "spec.nodeName="+node)
	})
}

// String returns NAMESPACE/NAME.
func (p Pod) String() string { return p.Metadata.Namespace + "/" + p.Metadata.Name }

// Terminating reports whether the pod has been deleted or evicted already.
func (p Pod) Terminating() bool { return p.Metadata.Deleted != nil }

// HasController reports whether something makes the pod again after an eviction.
func (p Pod) HasController() bool { return p.controller() != nil }

// Ignored reports whether every drain leaves the pod alone: it has finished by itself, or it belongs to its node.
// An evicted pod also shows as finished, while the kubelet still has its volumes to unmount.
func (p Pod) Ignored() bool {
	finished := p.Status.Phase == "Succeeded" || p.Status.Phase == "Failed"
	return finished && !p.Terminating() || p.BelongsToNode()
}

// BelongsToNode reports whether it is a static pod or a DaemonSet's.
func (p Pod) BelongsToNode() bool {
	return p.HasController() && p.controller().Kind == "DaemonSet" || p.Metadata.Annotations.Mirror != ""
}

func (p Pod) controller() *metav1.OwnerReference {
	return metav1.GetControllerOf(&metav1.ObjectMeta{OwnerReferences: p.Metadata.Owners})
}
