package view

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/api/clusterstate"
)

// Fetch is Read from the API itself, for a decision that no write would put right.
func Fetch[R clusterstate.Record](ctx context.Context, v *View, name string) (Stored[R], error) {
	configMap, err := v.Client.ConfigMaps(clusterstate.Namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return Stored[R]{}, nil
	} else if err != nil {
		return Stored[R]{}, err
	}
	return Decode[R](configMap)
}

// Delete removes a record, but only the version that was read.
func Delete(ctx context.Context, v *View, name, resourceVersion string) error {
	only := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{ResourceVersion: &resourceVersion}}
	if err := v.Client.ConfigMaps(clusterstate.Namespace).Delete(ctx, name, only); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}
