package records

import (
	"context"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
)

// PushSpec replaces the Spec in its Secret, unless that has changed since it was read as base. pushes replaces the
// history, unless it is nil.
func PushSpec(ctx context.Context, kube *kubeclient.Client, base *corev1.Secret, next clusterspec.Spec, pushes clusterstate.History) error {
	head, err := WriteParts(ctx, kube, next)
	if err != nil {
		return err
	}
	secret := base.DeepCopy()
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	if secret.Data[clusterstate.SpecKey], err = clusterstate.RewriteSpec(base.Data[clusterstate.SpecKey], head); err != nil {
		return err
	}
	if pushes != nil {
		secret.Data[clusterstate.HistoryKey], _ = json.Marshal(pushes) // The type holds nothing that could fail.
	}
	metav1.SetMetaDataAnnotation(&secret.ObjectMeta, clusterstate.SpecDigestAnnotation, next.Digest())
	if _, err := kube.Secrets(clusterstate.Namespace).Update(ctx, secret, metav1.UpdateOptions{}); err != nil {
		return err
	}
	if former, _ := clusterspec.Decode(base.Data[clusterstate.SpecKey]); former.Parts != head.Parts {
		_ = DeleteOldParts(ctx, kube, former.Parts, head.Parts) // A later push deletes what is left.
	}
	return nil
}
