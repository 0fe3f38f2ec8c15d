// Package drain clears a node of its pods, for pools, labs, rollouts and the agent alike. It reads only the few
// fields that it needs, so that the agent can use it without the API's types.
package drain

import (
	"cmp"
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// Reason is why a node is drained.
type Reason int

// The reasons.
const (
	// ForRemoval also evicts the pods that no controller makes again. Package retire asks the user first.
	ForRemoval Reason = iota
	// ForReboot leaves the pods that no controller would make again. They start with their node.
	ForReboot
)

// Drain is one drain of one node. Like kubectl, it evicts only the pods that it finds at its start. A pod that
// comes later tolerates the cordon or names the node, so evicting it would only bring the next one.
type Drain struct {
	Node   string
	reason Reason
	// chosen holds the pods that have to leave. It is nil until they have been listed.
	chosen map[types.UID]bool
}

// New returns a drain that has not begun.
func New(node string, reason Reason) *Drain { return &Drain{Node: node, reason: reason} }

// Cordon closes a node to new pods, or opens it. A node that is gone is no error.
func Cordon(ctx context.Context, client *rest.RESTClient, node string, closed bool) error {
	patch := fmt.Appendf(nil, `{"spec":{"unschedulable":%t}}`, closed)
	err := client.Patch(types.MergePatchType).AbsPath("/api/v1/nodes", node).Body(patch).Do(ctx).Error()
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// Evict asks the pods of a cordoned node to leave, as far as their disruption budgets allow. It returns what is
// still in the way. Call it again until that is "".
func (d *Drain) Evict(ctx context.Context, client *rest.RESTClient) (blocker string, err error) {
	pods, err := List[Pod](ctx, client, d.Node)
	if err != nil {
		return "", err
	}
	if d.chosen == nil {
		d.choose(pods)
	}
	var leaving, refused string
	for _, pod := range pods {
		if !d.chosen[pod.Metadata.UID] || pod.Ignored() {
			continue
		}
		leaving = cmp.Or(leaving, fmt.Sprintf("the pod %s has yet to end", pod))
		if pod.Terminating() {
			continue
		}
		switch err := evict(ctx, client, pod); {
		case err == nil, apierrors.IsNotFound(err), apierrors.IsConflict(err):
		case apierrors.IsTooManyRequests(err):
			refused = fmt.Sprintf("a disruption budget protects the pod %s", pod)
		case apierrors.ReasonForError(err) != "":
			refused = fmt.Sprintf("the pod %s cannot be evicted (%v)", pod, err)
		default:
			return "", err
		}
	}
	return cmp.Or(refused, leaving), nil
}

func (d *Drain) choose(pods []Pod) {
	d.chosen = map[types.UID]bool{}
	for _, pod := range pods {
		if !pod.Ignored() && (pod.HasController() || d.reason == ForRemoval) {
			d.chosen[pod.Metadata.UID] = true
		}
	}
}

// evict names the pod's UID, so that a replacement of the same name gives a conflict and stays.
func evict(ctx context.Context, client *rest.RESTClient, pod Pod) error {
	const format = `{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":%q},"deleteOptions":{"preconditions":{"uid":%q}}}`
	return client.Post().AbsPath("/api/v1/namespaces", pod.Metadata.Namespace, "pods", pod.Metadata.Name, "eviction").
		SetHeader("Content-Type", "application/json").Body(fmt.Appendf(nil, format, pod.Metadata.Name, pod.Metadata.UID)).
		MaxRetries(0).Do(ctx).Error()
}
