package kubeclient

import (
	"context"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// ReadyCondition returns a Node's Ready condition, which is zero if it has none.
func ReadyCondition(node corev1.Node) corev1.NodeCondition {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition
		}
	}
	return corev1.NodeCondition{}
}

// IsReady reports whether a Node's Ready condition is true.
func IsReady(node corev1.Node) bool { return ReadyCondition(node).Status == corev1.ConditionTrue }

// InternalIP returns the address that a Node advertises, or "". The node chooses this text.
func InternalIP(node corev1.Node) string {
	for _, address := range node.Status.Addresses {
		if address.Type == corev1.NodeInternalIP {
			return address.Address
		}
	}
	return ""
}

// IsPodReady reports whether a Pod's Ready condition is true.
func IsPodReady(pod corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
		return condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue
	})
}

// IsDefaultClass reports whether a StorageClass is marked as the default.
func IsDefaultClass(class metav1.ObjectMeta) bool {
	return class.Annotations["storageclass.kubernetes.io/is-default-class"] == "true" ||
		class.Annotations["storageclass.beta.kubernetes.io/is-default-class"] == "true"
}

// Annotate sets one annotation of a Node, or with an empty value removes it.
func (c *Client) Annotate(ctx context.Context, node, key, value string) error {
	var patch struct {
		Metadata struct {
			Annotations map[string]*string `json:"annotations"`
		} `json:"metadata"`
	}
	patch.Metadata.Annotations = map[string]*string{key: nil}
	if value != "" {
		patch.Metadata.Annotations[key] = &value
	}
	text, err := json.Marshal(patch)
	if err == nil {
		_, err = c.Nodes().Patch(ctx, node, types.MergePatchType, text, metav1.PatchOptions{})
	}
	return err
}
