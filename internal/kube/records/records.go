// Package records stores the records of package clusterstate, one in each ConfigMap.
// A write or a delete applies only to the version that was read.
package records

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
)

// Stored is a record with the version of its ConfigMap, which is empty if there is none.
type Stored[R clusterstate.Record] struct {
	Record          R
	ResourceVersion string
	// source may hold labels and fields of a later release, which Write keeps.
	source *corev1.ConfigMap
}

// Exists tells a record from the lack of one.
func (s Stored[R]) Exists() bool { return s.ResourceVersion != "" }

// Decode returns the record in a ConfigMap, which may be nil. One that cannot be decoded is an error, never absent.
func Decode[R clusterstate.Record](configMap *corev1.ConfigMap) (Stored[R], error) {
	if configMap == nil {
		return Stored[R]{}, nil
	}
	record, err := clusterstate.Decode[R](configMap.Data[clusterstate.RecordKey])
	if err != nil {
		return Stored[R]{}, fmt.Errorf("ConfigMap %s/%s: %w", clusterstate.Namespace, configMap.Name, err)
	}
	return Stored[R]{record, configMap.ResourceVersion, configMap}, nil
}

// Get reads a record from the API server.
func Get[R clusterstate.Record](ctx context.Context, kube *kubeclient.Client, name string) (Stored[R], error) {
	configMap, err := kube.ConfigMaps(clusterstate.Namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return Stored[R]{}, kubeclient.IgnoreNotFound(err)
	}
	return Decode[R](configMap)
}

// Write creates or replaces a record. kind is for clusterstate.KindLabel, and may be empty.
func Write[R clusterstate.Record](ctx context.Context, kube *kubeclient.Client, name, kind string, stored Stored[R]) (_ Stored[R], err error) {
	configMap := cmp.Or(stored.source, &corev1.ConfigMap{}).DeepCopy()
	configMap.Name, configMap.ResourceVersion = name, stored.ResourceVersion
	configMap.Data = map[string]string{clusterstate.RecordKey: clusterstate.Rewrite(configMap.Data[clusterstate.RecordKey], stored.Record)}
	if kind != "" {
		metav1.SetMetaDataLabel(&configMap.ObjectMeta, clusterstate.KindLabel, kind)
	}
	if configMaps := kube.ConfigMaps(clusterstate.Namespace); stored.Exists() {
		configMap, err = configMaps.Update(ctx, configMap, metav1.UpdateOptions{})
	} else {
		configMap, err = configMaps.Create(ctx, configMap, metav1.CreateOptions{})
	}
	if err != nil {
		return stored, err
	}
	return Stored[R]{stored.Record, configMap.ResourceVersion, configMap}, nil
}

// Edit changes a record without losing anybody else's write. edit may be called more than once,
// and gets the zero record if there is none. Nothing is written if it changes nothing.
func Edit[R clusterstate.Record](ctx context.Context, kube *kubeclient.Client, name string, edit func(*Stored[R]) error) error {
	backoff := retry.DefaultBackoff
	backoff.Steps, backoff.Factor = 20, 1.2 // A rollout's record changes many times a second.
	return retry.OnError(backoff, LostRace, func() error {
		stored, err := Get[R](ctx, kube, name)
		if err != nil {
			return err
		}
		before := clusterstate.Encode(stored.Record)
		if err := edit(&stored); err != nil || clusterstate.Encode(stored.Record) == before {
			return err
		}
		_, err = Write(ctx, kube, name, "", stored)
		return err
	})
}

// Delete removes a record, if it is still there.
func Delete(ctx context.Context, kube *kubeclient.Client, name, resourceVersion string) error {
	only := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{ResourceVersion: &resourceVersion}}
	return kubeclient.IgnoreNotFound(kube.ConfigMaps(clusterstate.Namespace).Delete(ctx, name, only))
}

// LostRace reports whether a write failed only because another came first.
func LostRace(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
