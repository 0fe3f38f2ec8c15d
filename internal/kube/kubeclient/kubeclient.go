// Package kubeclient is a typed client for the few API groups that imgbuild uses. client-go's
// own clientset links every group, which costs minutes of compiling and tens of megabytes.
package kubeclient

import (
	"context"
	"errors"
	"net/http"

	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/rest"
)

// Client is a connection to one API server.
type Client struct {
	core, certificates, coordination, discovery, networking *rest.RESTClient
	parameters                                              runtime.ParameterCodec
}

// New returns a client that sends its requests through httpClient, which is made from config.
func New(config *rest.Config, httpClient *http.Client) (*Client, error) {
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})
	failure := errors.Join(corev1.AddToScheme(scheme), certificatesv1.AddToScheme(scheme), coordinationv1.AddToScheme(scheme),
		discoveryv1.AddToScheme(scheme), networkingv1.AddToScheme(scheme))
	group := func(path string, version schema.GroupVersion) *rest.RESTClient {
		own := rest.CopyConfig(config)
		own.APIPath, own.GroupVersion = path, &version
		own.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
		client, err := rest.RESTClientForConfigAndClient(own, httpClient)
		failure = errors.Join(failure, err)
		return client
	}
	return &Client{
		core:         group("/api", corev1.SchemeGroupVersion),
		certificates: group("/apis", certificatesv1.SchemeGroupVersion),
		coordination: group("/apis", coordinationv1.SchemeGroupVersion),
		discovery:    group("/apis", discoveryv1.SchemeGroupVersion),
		networking:   group("/apis", networkingv1.SchemeGroupVersion),
		parameters:   runtime.NewParameterCodec(scheme),
	}, failure
}

// REST serves for any other path, through AbsPath.
func (c *Client) REST() *rest.RESTClient { return c.core }

// Nodes is the collection of Nodes.
func (c *Client) Nodes() Collection[*corev1.Node, *corev1.NodeList] {
	return collection[corev1.Node, corev1.NodeList](c, c.core, "nodes", "")
}

// ConfigMaps is the collection of a namespace's ConfigMaps.
func (c *Client) ConfigMaps(namespace string) Collection[*corev1.ConfigMap, *corev1.ConfigMapList] {
	return collection[corev1.ConfigMap, corev1.ConfigMapList](c, c.core, "configmaps", namespace)
}

// Secrets is the collection of a namespace's Secrets.
func (c *Client) Secrets(namespace string) Collection[*corev1.Secret, *corev1.SecretList] {
	return collection[corev1.Secret, corev1.SecretList](c, c.core, "secrets", namespace)
}

// Pods is the collection of a namespace's pods, or with "" of all.
func (c *Client) Pods(namespace string) Collection[*corev1.Pod, *corev1.PodList] {
	return collection[corev1.Pod, corev1.PodList](c, c.core, "pods", namespace)
}

// Namespaces is the collection of Namespaces.
func (c *Client) Namespaces() Collection[*corev1.Namespace, *corev1.NamespaceList] {
	return collection[corev1.Namespace, corev1.NamespaceList](c, c.core, "namespaces", "")
}

// Services is the collection of a namespace's Services, or with "" of all.
func (c *Client) Services(namespace string) Collection[*corev1.Service, *corev1.ServiceList] {
	return collection[corev1.Service, corev1.ServiceList](c, c.core, "services", namespace)
}

// EndpointSlices is the collection of every namespace's EndpointSlices.
func (c *Client) EndpointSlices() Collection[*discoveryv1.EndpointSlice, *discoveryv1.EndpointSliceList] {
	return collection[discoveryv1.EndpointSlice, discoveryv1.EndpointSliceList](c, c.discovery, "endpointslices", "")
}

// NetworkPolicies is the collection of every namespace's NetworkPolicies.
func (c *Client) NetworkPolicies() Collection[*networkingv1.NetworkPolicy, *networkingv1.NetworkPolicyList] {
	return collection[networkingv1.NetworkPolicy, networkingv1.NetworkPolicyList](c, c.networking, "networkpolicies", "")
}

// Volumes is the collection of PersistentVolumes.
func (c *Client) Volumes() Collection[*corev1.PersistentVolume, *corev1.PersistentVolumeList] {
	return collection[corev1.PersistentVolume, corev1.PersistentVolumeList](c, c.core, "persistentvolumes", "")
}

// Events is the collection of every namespace's events.
func (c *Client) Events() Collection[*corev1.Event, *corev1.EventList] {
	return collection[corev1.Event, corev1.EventList](c, c.core, "events", "")
}

// Leases is the collection of a namespace's Leases.
func (c *Client) Leases(namespace string) Collection[*coordinationv1.Lease, *coordinationv1.LeaseList] {
	return collection[coordinationv1.Lease, coordinationv1.LeaseList](c, c.coordination, "leases", namespace)
}

// CSRs is the collection of CertificateSigningRequests.
func (c *Client) CSRs() Collection[*certificatesv1.CertificateSigningRequest, *certificatesv1.CertificateSigningRequestList] {
	return collection[certificatesv1.CertificateSigningRequest, certificatesv1.CertificateSigningRequestList](
		c, c.certificates, "certificatesigningrequests", "")
}

// Lister is a collection that an informer can follow.
type Lister[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

func collection[O, L any, PO interface {
	*O
	Object
}, PL interface {
	*L
	List
}](c *Client, group *rest.RESTClient, resource, namespace string) Collection[PO, PL] {
	newObject, newList := func() PO { return new(O) }, func() PL { return new(L) }
	return Collection[PO, PL]{gentype.NewClientWithList(resource, group, c.parameters, namespace, newObject, newList)}
}

// IgnoreNotFound returns nil for the error of an object that is not there.
func IgnoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
