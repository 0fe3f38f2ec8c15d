// Package view is the controller's picture of the cluster, kept up by watches, and the loop
// that its parts work in. The picture may lag, so it only ever proposes a write.
package view

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/kube/mirror"
)

// View hands out shared objects, which nobody may change.
type View struct {
	Client *kubeclient.Client
	// Nodes have their metadata, spec, addresses and readiness only. Change one by a patch.
	Nodes cache.SharedIndexInformer
	// Records are the ConfigMaps of clusterstate.Namespace.
	Records cache.SharedIndexInformer
	// Public is the ConfigMap that nodes read.
	Public cache.SharedIndexInformer

	spec      atomic.Pointer[Spec]
	mutex     sync.Mutex
	listeners []func()
}

// Spec is the cluster's spec, with what is asked of it often.
type Spec struct {
	clusterspec.Spec
	// Digest is the digest that was stored with it.
	Digest string
}

// Start returns once the picture is whole. It is kept up until ctx ends.
func Start(ctx context.Context, client *kubeclient.Client) (*View, error) {
	v := &View{
		Client:  client,
		Nodes:   NewInformer(client.Nodes(), &corev1.Node{}, "", stripNode),
		Records: NewInformer(client.ConfigMaps(clusterstate.Namespace), &corev1.ConfigMap{}, "", nil),
		Public:  NewInformer(client.ConfigMaps(clusterstate.PublicNamespace), &corev1.ConfigMap{}, "metadata.name="+clusterstate.PublicName, nil),
	}
	if err := v.Records.AddIndexers(cache.Indexers{byDevice: deviceOf, byKind: kindOf}); err != nil {
		return nil, err
	}
	secret := NewInformer(client.Secrets(clusterstate.Namespace), &corev1.Secret{}, "metadata.name="+clusterstate.SpecSecret, nil)
	OnChange(secret, v.takeSpec)
	for _, informer := range []cache.SharedIndexInformer{v.Nodes, v.Records, v.Public, secret} {
		go informer.RunWithContext(ctx)
	}
	hasSpec := func() bool { return v.Spec() != nil }
	if !cache.WaitForCacheSync(ctx.Done(), v.Nodes.HasSynced, v.Records.HasSynced, v.Public.HasSynced, hasSpec) {
		return nil, ctx.Err()
	}
	return v, nil
}

// Spec returns the newest that could be read. Each change gives another pointer.
func (v *View) Spec() *Spec { return v.spec.Load() }

// OnSpec has listener called after each change of the Spec. It must not block.
func (v *View) OnSpec(listener func()) {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	v.listeners = append(v.listeners, listener)
}

func (v *View) takeSpec(secret *corev1.Secret) {
	spec, err := clusterspec.Decode(secret.Data[clusterstate.SpecKey])
	if err != nil {
		slog.Error("the cluster's settings cannot be read", "cause", err)
		return
	}
	v.spec.Store(&Spec{Spec: spec, Digest: secret.Annotations[clusterstate.SpecDigestAnnotation]})
	v.mutex.Lock()
	defer v.mutex.Unlock()
	for _, listener := range v.listeners {
		listener()
	}
}

// Node returns a Node, or nil.
func (v *View) Node(name string) *corev1.Node { return Get[*corev1.Node](v.Nodes, name) }

func stripNode(node *corev1.Node) {
	node.Status = corev1.NodeStatus{Addresses: node.Status.Addresses,
		Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: kubeclient.ReadyCondition(*node).Status}}}
}

// Object is a pointer to a type of the Kubernetes API.
type Object interface {
	runtime.Object
	metav1.Object
}

// NewInformer follows a collection once it is run. fields and strip may be empty. strip
// drops from an object what is not worth its memory.
func NewInformer[O Object, L runtime.Object](collection kubeclient.Lister[L], example O, fields string, strip func(O)) cache.SharedIndexInformer {
	informer := cache.NewSharedIndexInformer(mirror.ListWatch(collection, fields), example, 0, cache.Indexers{})
	_ = informer.SetTransform(func(item any) (any, error) { // It fails only once the informer runs.
		if object, ok := item.(O); ok {
			object.SetManagedFields(nil)
			if strip != nil {
				strip(object)
			}
		}
		return item, nil
	})
	return informer
}

// Get returns the object with that key, which is NAME or NAMESPACE/NAME, or nil.
func Get[O Object](informer cache.SharedIndexInformer, key string) O {
	item, _, _ := informer.GetStore().GetByKey(key) // A store in memory has no errors.
	object, _ := item.(O)
	return object
}

// List returns all that an informer has.
func List[O Object](informer cache.SharedIndexInformer) (objects []O) {
	for _, item := range informer.GetStore().List() {
		objects = append(objects, item.(O))
	}
	return objects
}

// OnChange has changed called for each object that is there, added, updated or deleted.
func OnChange[O Object](informer cache.SharedIndexInformer, changed func(O)) {
	handle := func(item any) {
		if missed, ok := item.(cache.DeletedFinalStateUnknown); ok {
			item = missed.Obj
		}
		if object, ok := item.(O); ok {
			changed(object)
		}
	}
	// This fails only on an informer that has stopped, and so has nothing more to tell.
	_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: handle, DeleteFunc: handle, UpdateFunc: func(_, item any) { handle(item) },
	})
}
