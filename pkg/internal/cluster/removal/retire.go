// Package removal takes a node out of a cluster.
package removal

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
)

// Forget frees the name of a machine that is gone.
func Forget(ctx context.Context, kube *kubeclient.Client, name string) error {
	// The Node goes first, or the controller would make its record again.
	if err := kubeclient.IgnoreNotFound(kube.Nodes().Delete(ctx, name, metav1.DeleteOptions{})); err != nil {
		return err
	}
	for _, record := range []string{clusterstate.MachineName(name), clusterstate.GivenName(name)} {
		if err := kubeclient.IgnoreNotFound(kube.ConfigMaps(clusterstate.Namespace).Delete(ctx, record, metav1.DeleteOptions{})); err != nil {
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
			err = errors.Join(err, kubeclient.IgnoreNotFound(secrets.Delete(ctx, token.Name, metav1.DeleteOptions{})))
		}
	}
	return err
}
