package applier

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/controller/internal/addons"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/kube/mirror"
)

// survey finds what the user has in the place of an add-on, in the cluster or on its way there.
func (a applier) survey(ctx context.Context, spec clusterspec.Spec) (around addons.Surroundings, err error) {
	var classes storagev1.StorageClassList
	var metrics struct {
		Spec struct{ Service struct{ Name string } }
	}
	err = errors.Join(
		a.get(ctx, "/apis/storage.k8s.io/v1/storageclasses", &classes),
		kubeclient.IgnoreNotFound(a.get(ctx, "/apis/apiregistration.k8s.io/v1/apiservices/"+addons.MetricsAPIService, &metrics)),
	)
	if err != nil {
		return around, err
	}
	around.ServesMetrics = metrics.Spec.Service.Name == addons.MetricsService
	around.OtherMetrics = metrics.Spec.Service.Name != "" && !around.ServesMetrics
	var volumes []corev1.PersistentVolume
	for name, text := range spec.Objects() {
		// The API server reports an object that is malformed.
		switch name.Kind {
		case "APIService":
			around.OtherMetrics = around.OtherMetrics || name.Name == addons.MetricsAPIService
		case "StorageClass":
			classes.Items = append(classes.Items, storagev1.StorageClass{})
			_ = json.Unmarshal(text, &classes.Items[len(classes.Items)-1])
		case "PersistentVolume":
			volumes = append(volumes, corev1.PersistentVolume{})
			_ = json.Unmarshal(text, &volumes[len(volumes)-1])
		}
	}
	around.OtherStorage, err = a.hasOtherStorage(ctx, classes.Items, volumes)
	return around, err
}

// watchMetricsServer tells whether a pod of metrics-server is ready, and calls ready when that becomes so.
// Its API is registered then, and the next round could be minutes away.
func watchMetricsServer(ctx context.Context, client *kubeclient.Client, ready func()) *atomic.Bool {
	var serves atomic.Bool
	var pods mirror.Mirror[bool]
	isReady := func(pod *corev1.Pod) bool { return kubeclient.IsPodReady(*pod) }
	pods = mirror.New(client.Pods(metav1.NamespaceSystem), &corev1.Pod{}, "spec.serviceAccountName="+addons.MetricsService, isReady, func() {
		if now := slices.Contains(pods.List(), true); !serves.Swap(now) && now {
			ready()
		}
	})
	go pods.RunWithContext(ctx)
	return &serves
}

// hasOtherStorage looks for another default class. Unless ours is the default already, it also looks for volumes
// without a class: a claim that is meant for one would get a new and empty volume from a default class.
func (a applier) hasOtherStorage(ctx context.Context, classes []storagev1.StorageClass, volumes []corev1.PersistentVolume) (bool, error) {
	defaults := slices.DeleteFunc(classes, func(class storagev1.StorageClass) bool { return !kubeclient.IsDefaultClass(class.ObjectMeta) })
	if len(defaults) > 0 {
		return slices.ContainsFunc(defaults, func(class storagev1.StorageClass) bool { return class.Name != clusterstate.StorageClass }), nil
	}
	stored, err := a.client.Volumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(append(volumes, stored.Items...), func(volume corev1.PersistentVolume) bool { return volume.Spec.StorageClassName == "" }), nil
}
