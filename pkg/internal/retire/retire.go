// Package retire takes a node out of a cluster.
package retire

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/clusterstate"
	"imgbuild/internal/drain"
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
		if err := drain.Cordon(ctx, kube.REST(), name, true); err != nil {
			return err
		}
		defer func() {
			if err != nil {
				err = errors.Join(err, drain.Cordon(context.WithoutCancel(ctx), kube.REST(), name, false))
			}
		}()
	}
	var last string
	for start := time.Now(); ctx.Err() == nil; time.Sleep(pollInterval) {
		hindrance, err := drain.Evict(ctx, kube.REST(), name, drain.ForGood)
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
