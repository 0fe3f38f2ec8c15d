package kubeclient

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/gentype"
)

// pageSize is kubectl's.
const pageSize = 500

// Object is a pointer to a type of the Kubernetes API.
type Object interface {
	runtime.Object
	metav1.Object
}

// List is a pointer to a list type of the Kubernetes API.
type List interface {
	runtime.Object
	metav1.ListInterface
}

// Collection is a client for one resource.
type Collection[O Object, L List] struct {
	*gentype.ClientWithList[O, L]
}

// List returns the whole list, which it reads page by page so that no single request takes long. A caller that
// sets a limit or a resource version, as an informer does, gets the one reply that it asked for.
func (c Collection[O, L]) List(ctx context.Context, options metav1.ListOptions) (L, error) {
	if options.Limit != 0 || options.ResourceVersion != "" {
		return c.ClientWithList.List(ctx, options)
	}
	options.Limit = pageSize
	var all []runtime.Object
	for {
		page, err := c.ClientWithList.List(ctx, options)
		if err != nil {
			return page, err
		}
		items, err := meta.ExtractList(page)
		if err != nil {
			return page, err
		}
		all = append(all, items...)
		options.Continue = page.GetContinue()
		if options.Continue == "" {
			return page, meta.SetList(page, all)
		}
	}
}
