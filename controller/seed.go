package controller

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
)

// seed gives a new cluster its Spec. One that is there may be newer, and stays.
func seed(ctx context.Context, client *kubeclient.Client, self machine) error {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: clusterstate.Namespace}}
	if err := client.REST().Post().Resource("namespaces").Body(namespace).Do(ctx).Error(); err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	_, err := client.Secrets(clusterstate.Namespace).Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: clusterstate.SpecSecret, Annotations: map[string]string{clusterstate.SpecDigestAnnotation: self.spec.Digest()}},
		Data:       map[string][]byte{clusterstate.SpecKey: self.encodedSpec},
	}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}
