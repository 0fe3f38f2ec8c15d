package routes

import (
	"context"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"imgbuild/internal/kube/kubeclient"
)

// node is all that routing needs of a Node, in the pod subnet's family.
type node struct {
	name    string
	created int64
	address netip.Addr
	pods    netip.Prefix
}

// cachedNode is what the informer keeps. A whole Node is some ten kilobytes.
type cachedNode struct {
	metav1.ObjectMeta
	node
}

// newInformer follows the Nodes, and calls changed when one differs in what routing needs.
func newInformer(source kubeclient.Lister[*corev1.NodeList], podSubnet netip.Prefix, changed func()) (cache.Store, cache.Controller) {
	return cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				return source.List(ctx, options)
			},
			WatchFuncWithContext: source.Watch,
		},
		ObjectType: &corev1.Node{},
		Transform: func(object any) (any, error) {
			if whole, ok := object.(*corev1.Node); ok {
				return &cachedNode{metav1.ObjectMeta{Name: whole.Name, ResourceVersion: whole.ResourceVersion}, reduce(whole, podSubnet)}, nil
			}
			return object, nil
		},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(any) { changed() },
			DeleteFunc: func(any) { changed() },
			UpdateFunc: func(before, after any) {
				if before.(*cachedNode).node != after.(*cachedNode).node {
					changed()
				}
			},
		},
	})
}

func reduce(whole *corev1.Node, podSubnet netip.Prefix) node {
	n := node{name: whole.Name, created: whole.CreationTimestamp.Unix()}
	ipv4 := podSubnet.Addr().Is4()
	for _, text := range whole.Spec.PodCIDRs {
		if pods, err := netip.ParsePrefix(text); err == nil && pods.Addr().Is4() == ipv4 {
			n.pods = pods.Masked()
		}
	}
	for _, entry := range whole.Status.Addresses {
		address, err := netip.ParseAddr(entry.Address)
		if err == nil && entry.Type == corev1.NodeInternalIP && address.Is4() == ipv4 && address.IsGlobalUnicast() {
			n.address = address.WithZone("")
			break
		}
	}
	return n
}

// listNodes returns the cached nodes, and among them the one with that name.
func listNodes(store cache.Store, name string) (self node, all []node) {
	for _, object := range store.List() {
		n := object.(*cachedNode).node
		if all = append(all, n); n.name == name {
			self = n
		}
	}
	return self, all
}
