package nodesettings

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/controller/internal/applier"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
)

// readers lets nodes read the Secret. They must be able to as soon as they hear of it.
//
//go:embed readers.yaml
var readers []byte

// publishRegistries keeps them in a Secret, because any bootstrap token can read the ConfigMap. It returns the
// Secret's version, which unlike a digest tells nothing of a password.
func publishRegistries(ctx context.Context, client *kubeclient.Client, registries []clusterspec.Registry) (version string, err error) {
	secrets := client.Secrets(clusterstate.Namespace)
	if len(registries) == 0 {
		return "", kubeclient.IgnoreNotFound(secrets.Delete(ctx, clusterstate.RegistriesSecret, metav1.DeleteOptions{}))
	}
	for object := range bytes.SplitSeq(readers, []byte("---\n")) {
		if err := applier.Object(ctx, client, object); err != nil {
			return "", err
		}
	}
	text, err := json.Marshal(registries)
	if err != nil {
		return "", err
	}
	wanted := map[string][]byte{clusterstate.RegistriesKey: text}
	secret, err := secrets.Get(ctx, clusterstate.RegistriesSecret, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		secret, err = secrets.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: clusterstate.RegistriesSecret}, Data: wanted}, metav1.CreateOptions{})
	case err == nil && !bytes.Equal(secret.Data[clusterstate.RegistriesKey], text):
		secret, err = secrets.Update(ctx, &corev1.Secret{ObjectMeta: secret.ObjectMeta, Data: wanted}, metav1.UpdateOptions{})
	}
	if err != nil {
		return "", err
	}
	return secret.ResourceVersion, nil
}
