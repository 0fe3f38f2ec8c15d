// Package retire takes a node out of a cluster.
package retire

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"imgbuild/internal/clusterstate"
	"imgbuild/internal/kubeclient"
)

const (
	// DrainTimeout is the usual time for a node's pods to leave.
	DrainTimeout = 10 * time.Minute
	pollInterval = time.Second
)

// Drain evicts a node's pods, as far as their disruption budgets allow, and waits until they
// are gone. If that fails the node takes pods again. waiting is told each new hindrance.
func Drain(ctx context.Context, kube *kubeclient.Client, name string, timeout time.Duration, waiting func(string)) (err error) {
	node, err := kube.Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return unlessGone(err)
	}
	if !node.Spec.Unschedulable {
		if err := cordon(ctx, kube, name, true); err != nil {
			return err
		}
		defer func() {
			if err != nil {
				err = errors.Join(err, cordon(context.WithoutCancel(ctx), kube, name, false))
			}
		}()
	}
	var last string
	for start := time.Now(); ctx.Err() == nil; time.Sleep(pollInterval) {
		hindrance, err := evictAll(ctx, kube, name)
		if err != nil {
			hindrance = fmt.Sprintf("the API server fails (%v)", err)
		}
		switch {
		case hindrance == "":
			return nil
		case time.Since(start) > timeout:
			return fmt.Errorf("%s stays, as it did not drain in %s: %s: make room for its pods elsewhere, or loosen their disruption budget", name, timeout, hindrance)
		case hindrance != last:
			last = hindrance
			waiting(hindrance)
		}
	}
	return ctx.Err()
}

func cordon(ctx context.Context, kube *kubeclient.Client, name string, closed bool) error {
	_, err := kube.Nodes().Patch(ctx, name, types.MergePatchType, fmt.Appendf(nil, `{"spec":{"unschedulable":%t}}`, closed), metav1.PatchOptions{})
	return unlessGone(err)
}

// evictAll returns "" once no pod has to leave.
func evictAll(ctx context.Context, kube *kubeclient.Client, name string) (hindrance string, err error) {
	pods, err := kube.Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + name})
	if err != nil {
		return "", err
	}
	for _, pod := range slices.DeleteFunc(pods.Items, endsWithNode) {
		if hindrance == "" {
			hindrance = fmt.Sprintf("the pod %s/%s has yet to end", pod.Namespace, pod.Name)
		}
		if pod.DeletionTimestamp != nil {
			continue
		}
		eviction := fmt.Appendf(nil, `{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":%q}}`, pod.Name)
		err := kube.REST().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
			SetHeader("Content-Type", "application/json").Body(eviction).MaxRetries(0).Do(ctx).Error()
		if apierrors.IsTooManyRequests(err) {
			hindrance = fmt.Sprintf("a disruption budget protects the pod %s/%s", pod.Namespace, pod.Name)
		} else if unlessGone(err) != nil {
			return "", err
		}
	}
	return hindrance, nil
}

// endsWithNode holds for a pod that has finished by itself, or that would only come back. An
// evicted one shows as finished while the kubelet still has its volumes to unmount.
func endsWithNode(pod corev1.Pod) bool {
	owner := metav1.GetControllerOf(&pod)
	finished := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	return finished && pod.DeletionTimestamp == nil ||
		pod.Annotations[corev1.MirrorPodAnnotationKey] != "" || owner != nil && owner.Kind == "DaemonSet"
}

// Forget frees the name of a machine that is gone.
func Forget(ctx context.Context, kube *kubeclient.Client, name string) error {
	// The Node goes first, or the controller would make its record again.
	if err := unlessGone(kube.Nodes().Delete(ctx, name, metav1.DeleteOptions{})); err != nil {
		return err
	}
	for _, record := range []string{clusterstate.MachineName(name), clusterstate.GivenName(name)} {
		if err := unlessGone(kube.ConfigMaps(clusterstate.Namespace).Delete(ctx, record, metav1.DeleteOptions{})); err != nil {
			return err
		}
	}
	return nil
}

// DeleteTokens ends the tokens that were made for the chosen node names.
func DeleteTokens(ctx context.Context, kube *kubeclient.Client, chosen func(name string) bool) error {
	secrets := kube.Secrets(metav1.NamespaceSystem)
	tokens, err := secrets.List(ctx, metav1.ListOptions{FieldSelector: "type=" + string(corev1.SecretTypeBootstrapToken)})
	if err != nil {
		return err
	}
	for _, token := range tokens.Items {
		if name := token.Annotations[clusterstate.TokenNameAnnotation]; name != "" && chosen(name) {
			err = errors.Join(err, unlessGone(secrets.Delete(ctx, token.Name, metav1.DeleteOptions{})))
		}
	}
	return err
}

func unlessGone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
