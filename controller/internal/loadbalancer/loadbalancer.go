// Package loadbalancer gives LoadBalancer Services their addresses. kube-proxy forwards what arrives for those.
// For an address of the cluster's list, it names the nodes that stand by to hold it. They settle among themselves
// which one does, so a takeover needs no API server.
package loadbalancer

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"imgbuild/controller/internal/view"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/kube/mirror"
)

// settle gathers a burst of changes into one pass.
const settle = 200 * time.Millisecond

// providerGroups are the API groups of load balancers that serve every Service without a class.
var providerGroups = []string{"metallb.io", "purelb.io"}

// backends are the nodes on which one EndpointSlice has a ready pod.
type backends struct {
	service string
	nodes   []string
}

func reduceSlice(slice *discoveryv1.EndpointSlice) backends {
	b := backends{service: slice.Namespace + "/" + slice.Labels[discoveryv1.LabelServiceName]}
	for _, endpoint := range slice.Endpoints {
		if ready := endpoint.Conditions.Ready; endpoint.NodeName != nil && (ready == nil || *ready) {
			b.nodes = append(b.nodes, *endpoint.NodeName)
		}
	}
	return b
}

type balancer struct {
	cluster  *view.View
	services cache.SharedIndexInformer
	slices   mirror.Mirror[backends]
}

// Run returns when ctx ends.
func Run(ctx context.Context, cluster *view.View) {
	b := balancer{cluster: cluster, services: view.NewInformer(cluster.Client.Services(""), &corev1.Service{}, "spec.type=LoadBalancer", nil)}
	loop := view.NewLoop("give the Services their addresses", func(ctx context.Context, _ string) error { return b.pass(ctx) })
	changed := func() { loop.AddAfter("the cluster", settle) }
	b.slices = mirror.New(cluster.Client.EndpointSlices(), &discoveryv1.EndpointSlice{}, "", reduceSlice, changed)
	cluster.OnSpec(changed)
	view.OnChange(cluster.Nodes, func(*corev1.Node) { changed() })
	view.OnChange(b.services, func(*corev1.Service) { changed() })
	go b.services.RunWithContext(ctx)
	go b.slices.RunWithContext(ctx)
	cache.WaitForCacheSync(ctx.Done(), b.services.HasSynced, b.slices.HasSynced)
	loop.Run(ctx, 1)
}

func (b balancer) pass(ctx context.Context) (err error) {
	from := state{spec: b.cluster.Spec().Spec, services: listOf[*corev1.Service](b.services), nodes: listOf[*corev1.Node](b.cluster.Nodes)}
	if len(from.services) > 0 {
		if from.otherProvider, err = b.hasOtherProvider(ctx); err != nil {
			return err
		}
		from.backends = map[string][]string{}
		for _, slice := range b.slices.List() {
			from.backends[slice.service] = append(from.backends[slice.service], slice.nodes...)
		}
	}
	decided := decide(from)
	for _, service := range slices.SortedFunc(maps.Keys(decided.outcomes), byAge) {
		next := service.DeepCopy()
		decided.outcomes[service].writeTo(next)
		if !equality.Semantic.DeepEqual(service.Status, next.Status) {
			_, failure := b.cluster.Client.Services(service.Namespace).UpdateStatus(ctx, next, metav1.UpdateOptions{})
			err = errors.Join(err, kubeclient.IgnoreNotFound(failure))
		}
	}
	for _, node := range from.nodes {
		if wanted := decided.standby[node.Name].String(); wanted != node.Annotations[clusterstate.StandbyAnnotation] {
			err = errors.Join(err, kubeclient.IgnoreNotFound(b.cluster.Client.Annotate(ctx, node.Name, clusterstate.StandbyAnnotation, wanted)))
		}
	}
	return err
}

func (b balancer) hasOtherProvider(ctx context.Context) (bool, error) {
	for _, group := range providerGroups {
		_, err := b.cluster.Client.REST().Get().AbsPath("/apis", group).SetHeader("Accept", "application/json").DoRaw(ctx)
		if !apierrors.IsNotFound(err) {
			return err == nil, err
		}
	}
	return false, nil
}

func listOf[O view.Object](informer cache.SharedIndexInformer) (objects []O) {
	for _, item := range informer.GetStore().List() {
		objects = append(objects, item.(O))
	}
	return objects
}
