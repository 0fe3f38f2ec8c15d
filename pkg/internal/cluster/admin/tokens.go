package admin

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"imgbuild/internal/kube/kubeclient"
)

// deleteBootstrapTokens ends every token for joining, since a control plane's disk has them all.
func (f *Fleet) deleteBootstrapTokens(ctx context.Context, timeout time.Duration) error {
	return f.forSecretsOfType(ctx, corev1.SecretTypeBootstrapToken, timeout, func(ctx context.Context, secret corev1.Secret) error {
		return f.kube.Secrets(secret.Namespace).Delete(ctx, secret.Name, metav1.DeleteOptions{})
	})
}

// renewAccountTokens has the controller manager sign again the service-account tokens that are kept in Secrets.
// Nothing else renews those.
func (f *Fleet) renewAccountTokens(ctx context.Context, timeout time.Duration) error {
	return f.forSecretsOfType(ctx, corev1.SecretTypeServiceAccountToken, timeout, func(ctx context.Context, secret corev1.Secret) error {
		f.say("Renewing the token in the Secret %s/%s. Replace any copy of it.", secret.Namespace, secret.Name)
		_, err := f.kube.Secrets(secret.Namespace).Patch(ctx, secret.Name, types.MergePatchType, []byte(`{"data":{"token":null}}`), metav1.PatchOptions{})
		return err
	})
}

func (f *Fleet) forSecretsOfType(ctx context.Context, kind corev1.SecretType, timeout time.Duration, change func(context.Context, corev1.Secret) error) error {
	return f.retry(ctx, timeout, func(ctx context.Context) error {
		found, err := f.kube.Secrets("").List(ctx, metav1.ListOptions{FieldSelector: "type=" + string(kind)})
		if err != nil {
			return err
		}
		for _, secret := range found.Items {
			if err := change(ctx, secret); kubeclient.IgnoreNotFound(err) != nil {
				return err
			}
		}
		return nil
	})
}

// endRestoredTokens does for a snapshot from before a rotation what that rotation did for the cluster.
func (b Backups) endRestoredTokens(ctx context.Context, snapshot *snapshotCheck, timeout time.Duration) (notes []string) {
	if !snapshot.predatesRotation() {
		return nil
	}
	if err := errors.Join(b.deleteBootstrapTokens(ctx, timeout), b.renewAccountTokens(ctx, timeout)); err != nil {
		return []string{plain(fmt.Sprintf("The snapshot's tokens from before the CAs were rotated may still work (%v): restore it again.", err))}
	}
	return []string{"The snapshot is from before the CAs were rotated, so its tokens for joining are deleted. Its Secrets have their values of then."}
}
