//go:build integration

package enrolment

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/kube/kubeclient"
)

type csr = certificatesv1.CertificateSigningRequest

// kubelet makes a kubelet's requests, with a token or with a node's certificate.
type kubelet struct {
	*kubeclient.Client
	site *site
	name string
}

// request is a CSR with its key.
type request struct {
	name string
	key  *ecdsa.PrivateKey
	spec certificatesv1.CertificateSigningRequestSpec
}

func newKey() *ecdsa.PrivateKey {
	key, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	return key
}

func newRequest(name string, key *ecdsa.PrivateKey, signer string, usage certificatesv1.KeyUsage, dnsNames []string, ips []net.IP) request {
	text, _ := cert.MakeCSR(key, &pkix.Name{CommonName: "system:node:" + name, Organization: []string{"system:nodes"}}, dnsNames, ips)
	return request{name, key, certificatesv1.CertificateSigningRequestSpec{
		Request: text, SignerName: signer, Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, usage},
	}}
}

func clientRequest(name string, key *ecdsa.PrivateKey) request {
	return newRequest(name, key, certificatesv1.KubeAPIServerClientKubeletSignerName, certificatesv1.UsageClientAuth, nil, nil)
}

// servingRequest is for the node's own name, and for further names and addresses.
func servingRequest(name string, sans ...string) request {
	dnsNames, ips := []string{name}, []net.IP{}
	for _, san := range sans {
		if ip := net.ParseIP(san); ip != nil {
			ips = append(ips, ip)
		} else {
			dnsNames = append(dnsNames, san)
		}
	}
	return newRequest(name, newKey(), certificatesv1.KubeletServingSignerName, certificatesv1.UsageServerAuth, dnsNames, ips)
}

func (s *site) newKubelet(t *testing.T, name string, config *rest.Config) *kubelet {
	t.Helper()
	client, disconnect, err := s.connect(config)
	must(t, err)
	t.Cleanup(disconnect)
	return &kubelet{client, s, name}
}

func (s *site) withToken(t *testing.T, token string) *kubelet {
	t.Helper()
	config := rest.CopyConfig(s.access)
	config.BearerToken = token
	return s.newKubelet(t, "", config)
}

func submit(ctx context.Context, client *kubeclient.Client, r request) (*csr, error) {
	for {
		created, err := client.CSRs().Create(ctx, &csr{ObjectMeta: metav1.ObjectMeta{GenerateName: "csr-"}, Spec: r.spec}, metav1.CreateOptions{})
		// The API server learns of a new token by a watch.
		if !apierrors.IsUnauthorized(err) || !pause(ctx) {
			return created, err
		}
	}
}

// outcome returns a CSR once it has its certificate or is denied.
func outcome(ctx context.Context, client *kubeclient.Client, created *csr) (*csr, error) {
	for {
		watch, err := client.CSRs().Watch(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + created.Name, ResourceVersion: created.ResourceVersion})
		if err != nil {
			return nil, err
		}
		for event := range watch.ResultChan() {
			if c, ok := event.Object.(*csr); ok && (len(c.Status.Certificate) > 0 || denial(c) != "") {
				watch.Stop()
				return c, nil
			}
		}
		if !pause(ctx) {
			return nil, errors.New("the CSR " + created.Name + " has got no answer")
		}
	}
}

func denial(c *csr) string {
	for _, condition := range c.Status.Conditions {
		if condition.Type != certificatesv1.CertificateApproved {
			return condition.Reason + ": " + condition.Message
		}
	}
	return ""
}

func (k *kubelet) ask(t *testing.T, r request) *csr {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	for {
		c, err := submit(ctx, k.Client, r)
		if err == nil {
			c, err = outcome(ctx, k.Client, c)
		}
		// The API server may learn that a name has changed hands before it learns of the new certificate.
		// So one that has worked already can be denied for a moment, and a kubelet asks again.
		unlisted := apierrors.IsForbidden(err) && strings.Contains(err.Error(), "has the node name now")
		if !unlisted || !pause(ctx) {
			must(t, err)
			return c
		}
	}
}

// wantCertificate returns a kubelet that uses the certificate.
func (k *kubelet) wantCertificate(t *testing.T, r request) *kubelet {
	t.Helper()
	c := k.ask(t, r)
	if len(c.Status.Certificate) == 0 {
		t.Fatalf("%s is denied a certificate: %s", r.name, denial(c))
	}
	holder := k.site.withCertificate(t, r, c)
	if r.spec.SignerName == certificatesv1.KubeAPIServerClientKubeletSignerName {
		// Under a name that has changed hands, a certificate is denied until the control plane has listed it.
		holder.await(t, "GET", "/version", "", allowed)
	}
	return holder
}

func (s *site) withCertificate(t *testing.T, r request, issued *csr) *kubelet {
	t.Helper()
	key, err := keyutil.MarshalPrivateKeyToPEM(r.key)
	must(t, err)
	config := rest.CopyConfig(s.access)
	config.CertData, config.KeyData = issued.Status.Certificate, key
	return s.newKubelet(t, r.name, config)
}

func (k *kubelet) wantDenial(t *testing.T, r request, phrase string) *csr {
	t.Helper()
	c := k.ask(t, r)
	if got := denial(c); len(c.Status.Certificate) > 0 || !strings.Contains(got, phrase) {
		t.Fatalf("the request for %s has the denial %q, want one with %q", r.name, got, phrase)
	}
	return c
}

func (k *kubelet) wantRefusedRenewal(t *testing.T) {
	t.Helper()
	if _, err := submit(t.Context(), k.Client, clientRequest(k.name, newKey())); !apierrors.IsForbidden(err) {
		t.Errorf("the renewal of %s meets %v", k.name, err)
	}
}

// register makes the kubelet's Node if there is none, and sets the addresses in its status.
func (k *kubelet) register(t *testing.T, addresses ...string) {
	t.Helper()
	need.Eventually(t, timeout, "the registration of "+k.name, func() error {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: k.name}}
		if _, err := k.Nodes().Create(t.Context(), node, metav1.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
			return err
		}
		node, err := k.Nodes().Get(t.Context(), k.name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		node.Status.Addresses = nil
		for _, address := range addresses {
			node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: address})
		}
		if _, err = k.Nodes().UpdateStatus(t.Context(), node, metav1.UpdateOptions{}); err != nil {
			return fmt.Errorf("its status: %w", err)
		}
		return nil
	})
}
