package controller

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/kube/records"
)

const userName = "imgbuild-controller"

// machine is what the agent has left for the controller on this control plane.
type machine struct {
	name      string
	authority *clustertls.Authority
	spec      clusterspec.Spec
	// encodedSpec seeds a cluster that has no Spec. It may hold fields of a later release.
	encodedSpec []byte
}

func loadMachine() (machine, error) {
	name, err := os.ReadFile(clusterstate.ControllerNamePath)
	if err != nil {
		return machine{}, fmt.Errorf("%w: the controller runs on a control plane, and imgbuild-firstboot starts it", err)
	}
	self := machine{name: strings.TrimSpace(string(name))}
	if self.authority, err = clustertls.LoadAuthority(clustertls.PKIDir); err != nil {
		return machine{}, err
	}
	self.encodedSpec, err = os.ReadFile(clusterspec.CurrentPath)
	if err == nil {
		self.spec, err = clusterspec.Decode(self.encodedSpec)
	}
	return self, err
}

// connect reaches this machine's own API server. Applying users' manifests takes every
// right there is, so the controller has no role of its own to keep in step. The clientset has the kinds that a node never needs.
func (m machine) connect() (*kubeclient.Client, kubernetes.Interface, error) {
	_, port, err := net.SplitHostPort(m.spec.Cluster.Endpoint)
	if err != nil {
		return nil, nil, err
	}
	own, err := m.authority.Issue(userName, clustertls.Masters)
	if err != nil {
		return nil, nil, err
	}
	roots := x509.NewCertPool()
	roots.AddCert(m.authority.Certificate())
	config := &rest.Config{
		Host: "https://" + net.JoinHostPort("127.0.0.1", port), UserAgent: userName, QPS: -1, WarningHandler: rest.NoWarnings{},
		ContentConfig: rest.ContentConfig{ContentType: runtime.ContentTypeProtobuf},
		Transport: utilnet.SetTransportDefaults(&http.Transport{
			Proxy:           http.ProxyURL(nil),
			TLSClientConfig: &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{own}},
		}),
	}
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, nil, err
	}
	client, err := kubeclient.New(config, httpClient)
	clientset, clientsetErr := kubernetes.NewForConfigAndClient(config, httpClient)
	return client, clientset, errors.Join(err, clientsetErr)
}

// seed gives a new cluster its Spec. One that is there may be newer, and stays.
func seed(ctx context.Context, client *kubeclient.Client, self machine) error {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: clusterstate.Namespace}}
	if err := client.REST().Post().Resource("namespaces").Body(namespace).Do(ctx).Error(); err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	secrets := client.Secrets(clusterstate.Namespace)
	if _, err := secrets.Get(ctx, clusterstate.SpecSecret, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	head, err := records.WriteParts(ctx, client, self.spec)
	if err != nil {
		return err
	}
	encoded, err := clusterstate.RewriteSpec(self.encodedSpec, head)
	if err != nil {
		return err
	}
	_, err = secrets.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: clusterstate.SpecSecret, Annotations: map[string]string{clusterstate.SpecDigestAnnotation: self.spec.Digest()}},
		Data:       map[string][]byte{clusterstate.SpecKey: encoded},
	}, metav1.CreateOptions{})
	return err
}
