// Package drain clears a node of its pods. It reads only the few fields that it needs, so that the
// agent can use it without the API's types.
package drain

import (
	"context"
	"encoding/json"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// Reason is why a node is drained.
type Reason int

// The reasons.
const (
	ForGood Reason = iota
	// ForReboot leaves the pods that no controller would make again. They start with their node.
	ForReboot
)

type pod struct {
	metav1.ObjectMeta `json:"metadata"`
	Status            struct {
		Phase string `json:"phase"`
	} `json:"status"`
}

// Cordon closes a node to new pods, or opens it. A node that is gone is no error.
func Cordon(ctx context.Context, client *rest.RESTClient, node string, closed bool) error {
	return unlessGone(client.Patch(types.MergePatchType).AbsPath("/api/v1/nodes", node).
		Body(fmt.Appendf(nil, `{"spec":{"unschedulable":%t}}`, closed)).Do(ctx).Error())
}

// Evict asks a node's pods to leave, as far as their disruption budgets allow. It returns what is
// still in the way, or "" once no pod has to leave.
func Evict(ctx context.Context, client *rest.RESTClient, node string, reason Reason) (hindrance string, err error) {
	var list struct {
		Items []pod `json:"items"`
	}
	result := client.Get().AbsPath("/api/v1/pods").Param("fieldSelector", "spec.nodeName="+node).SetHeader("Accept", "application/json").Do(ctx)
	if err := result.Error(); err != nil {
		return "", err
	}
	body, _ := result.Raw()
	if err := json.Unmarshal(body, &list); err != nil {
		return "", err
	}
	for _, pod := range list.Items {
		if pod.stays(reason) {
			continue
		}
		if hindrance == "" {
			hindrance = fmt.Sprintf("the pod %s/%s has yet to end", pod.Namespace, pod.Name)
		}
		if pod.DeletionTimestamp != nil {
			continue
		}
		eviction := fmt.Appendf(nil, `{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":%q}}`, pod.Name)
		err := client.Post().AbsPath("/api/v1/namespaces", pod.Namespace, "pods", pod.Name, "eviction").
			SetHeader("Content-Type", "application/json").Body(eviction).MaxRetries(0).Do(ctx).Error()
		if apierrors.IsTooManyRequests(err) {
			hindrance = fmt.Sprintf("a disruption budget protects the pod %s/%s", pod.Namespace, pod.Name)
		} else if unlessGone(err) != nil {
			return "", err
		}
	}
	return hindrance, nil
}

// stays holds for a pod that has finished by itself, or that would only come back. An evicted one
// shows as finished while the kubelet still has its volumes to unmount.
func (p pod) stays(reason Reason) bool {
	owner := metav1.GetControllerOf(&p)
	finished := p.Status.Phase == "Succeeded" || p.Status.Phase == "Failed"
	return finished && p.DeletionTimestamp == nil || p.Annotations["kubernetes.io/config.mirror"] != "" ||
		owner != nil && owner.Kind == "DaemonSet" || owner == nil && reason == ForReboot
}

func unlessGone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
