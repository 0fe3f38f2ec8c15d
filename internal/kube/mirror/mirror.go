// Package mirror follows a collection of the API, and keeps of each object only what a program needs.
// A whole Node or Pod takes some ten kilobytes.
package mirror

import (
	"context"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"imgbuild/internal/kube/kubeclient"
)

// Mirror is empty until it is run.
type Mirror[T any] struct {
	cache.Controller
	store cache.Store
}

type entry[T any] struct {
	metav1.ObjectMeta
	value T
}

// New mirrors the objects that match fields. It calls changed when a reduced object comes, goes or differs.
func New[O kubeclient.Object, L runtime.Object, T any](source kubeclient.Lister[L], example O, fields string, reduce func(O) T, changed func()) Mirror[T] {
	store, controller := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: ListWatch(source, fields),
		ObjectType:    example,
		Transform: func(item any) (any, error) {
			if whole, ok := item.(O); ok {
				key := metav1.ObjectMeta{Namespace: whole.GetNamespace(), Name: whole.GetName(), ResourceVersion: whole.GetResourceVersion()}
				return &entry[T]{key, reduce(whole)}, nil
			}
			return item, nil
		},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(any) { changed() },
			DeleteFunc: func(any) { changed() },
			UpdateFunc: func(before, after any) {
				if !reflect.DeepEqual(before.(*entry[T]).value, after.(*entry[T]).value) {
					changed()
				}
			},
		},
	})
	return Mirror[T]{controller, store}
}

// List returns all values, in no order.
func (m Mirror[T]) List() []T {
	items := m.store.List()
	values := make([]T, len(items))
	for i, item := range items {
		values[i] = item.(*entry[T]).value
	}
	return values
}

// Get returns the value of one object.
func (m Mirror[T]) Get(namespace, name string) (value T, found bool) {
	item, found, _ := m.store.GetByKey(cache.NewObjectName(namespace, name).String()) // A store in memory has no errors.
	if found {
		value = item.(*entry[T]).value
	}
	return value, found
}

// ListWatch is the source of an informer, for the objects that match fields.
func ListWatch[L runtime.Object](source kubeclient.Lister[L], fields string) *cache.ListWatch {
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.FieldSelector = fields
			return source.List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.FieldSelector = fields
			return source.Watch(ctx, options)
		},
	}
}

// Signal gathers any number of changes into one wake-up.
type Signal chan struct{}

// NewSignal returns a signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
