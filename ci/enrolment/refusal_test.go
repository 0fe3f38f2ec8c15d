//go:build integration

package enrolment

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/enrol"
	"imgbuild/pkg/nodeconfig"
)

func (s *site) testTokenBinding(t *testing.T) {
	s.newDevice("neighbour").expect(t, enrol.Admitted)
	d := s.newDevice("bound")
	text := tokenOf(t, d.expect(t, enrol.Admitted).Kubeconfig)
	token := s.withToken(t, text)
	for _, name := range []string{"neighbour", "free"} {
		if c := token.wantDenial(t, clientRequest(name, newKey()), "made for another node"); c.Labels[clusterstate.DeniedNodeLabel] != name {
			t.Errorf("the denied CSR has the labels %v", c.Labels)
		}
	}
	token.wantDenial(t, clientRequest(controlPlaneName, newKey()), "a control plane's name")
	token.wantDenial(t, servingRequest("bound"), "only that node may do")
	s.newDevice("smuggled").withToken(text).expect(t, enrol.Waiting, "is not for joining")

	key := newKey()
	node := token.wantCertificate(t, clientRequest("bound", key))
	token.wantDenial(t, clientRequest("bound", newKey()), "another key has used the token")
	token.wantCertificate(t, clientRequest("bound", key))
	node.wantCertificate(t, clientRequest("bound", newKey()))

	_, err := token.ConfigMaps(metav1.NamespaceSystem).Get(t.Context(), "kubelet-config", metav1.GetOptions{})
	must(t, err)
	if _, err := token.ConfigMaps(clusterstate.Namespace).List(t.Context(), metav1.ListOptions{}); !apierrors.IsForbidden(err) {
		t.Errorf("the token lists the records: %v", err)
	}

	// After a power cut the kubelet has another key, and its agent enrols again.
	s.join(t, d)
	id, _, _ := strings.Cut(text, ".")
	s.waitGone(t, "/api/v1/namespaces/kube-system/secrets/bootstrap-token-"+id)
}

func (s *site) testReplay(t *testing.T) {
	d := s.newDevice("original")
	var copied enrol.Request
	answer, err := d.Exchange(t.Context(), func(connection *tls.ConnectionState) (_ enrol.Request, err error) {
		copied, err = enrol.NewRequest(connection, d.facts, d.Device, d.Fleet)
		return copied, err
	})
	must(t, err)
	if answer.Outcome != enrol.Busy {
		must(t, check(answer, enrol.Admitted))
	}
	answer, err = d.Exchange(t.Context(), func(*tls.ConnectionState) (enrol.Request, error) { return copied, nil })
	must(t, err)
	must(t, check(answer, enrol.Refused, "not signed for this connection"))

	// Nor does the fleet key's proof hold for another device.
	other := s.newDevice("copier")
	answer, err = other.Exchange(t.Context(), func(connection *tls.ConnectionState) (enrol.Request, error) {
		request, err := enrol.NewRequest(connection, other.facts, other.Device, nil)
		request.Fleet = copied.Fleet
		return request, err
	})
	must(t, err)
	must(t, check(answer, enrol.Refused, "not signed for this connection"))
}

func (s *site) testControlPlaneRole(t *testing.T) {
	d := s.newDevice("ambitious")
	d.facts.Role = nodeconfig.ControlPlane
	d.expect(t, enrol.Refused, "asks for the control-plane role", "CA key")
	s.newDevice("ambitious").withSerial(controlPlaneSerial).expect(t, enrol.Refused, "lists it as the control plane cp")
	s.newDevice(controlPlaneName).expect(t, enrol.Refused, "cp is a control plane's name")
	s.newDevice("kubernetes").expect(t, enrol.Refused, "stands for the API server")
}

func (s *site) testDirectToken(t *testing.T) {
	s.newDevice("taken").expect(t, enrol.Admitted)
	token := s.withToken(t, s.token(t))
	token.wantDenial(t, clientRequest("taken", newKey()), "the name taken is taken")
	token.wantDenial(t, clientRequest(controlPlaneName, newKey()), "a control plane's name")

	key := newKey()
	token.wantCertificate(t, clientRequest("direct", key))
	node := token.wantCertificate(t, clientRequest("direct", key))
	node = node.wantCertificate(t, clientRequest("direct", newKey()))
	token.wantDenial(t, clientRequest("direct", newKey()), "imgbuild nodes readmit direct")
	s.run(t, "nodes", "readmit", "direct")
	token.wantCertificate(t, clientRequest("direct", newKey())).wantCertificate(t, clientRequest("direct", newKey()))
	node.await(t, "GET", "/api/v1/services", "", asReplaced)
	node.wantRefusedRenewal(t)

	named := s.withToken(t, s.token(t, "--name", "chosen"))
	named.wantDenial(t, clientRequest("unchosen", newKey()), "good only for the name chosen")
	named.wantCertificate(t, clientRequest("chosen", newKey()))
}

func (s *site) testServing(t *testing.T) {
	const rightful, own = "192.168.77.50", "192.168.77.51"
	holder, liar := s.join(t, s.newDevice("holder")), s.join(t, s.newDevice("liar"), own)

	// A kubelet may ask before its status has reached the controller.
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	early, err := submit(ctx, holder.Client, servingRequest("holder", rightful))
	must(t, err)
	foreign := clientRequest("holder", newKey())
	foreign.spec.SignerName = certificatesv1.KubeAPIServerClientSignerName
	untouched, err := submit(ctx, holder.Client, foreign)
	must(t, err)
	liar.wantCertificate(t, servingRequest("liar", own))
	holder.register(t, rightful)
	if early, err = outcome(ctx, holder.Client, early); err != nil || denial(early) != "" {
		t.Fatalf("the early request got %v, %v", early, err)
	}

	liar.wantDenial(t, servingRequest("liar", own, rightful), "that of the node holder")
	claims := map[string]string{
		rightful: "that of the node holder", "192.168.77.30": "that of db in the inventory",
		endpoint: "the API server's", "10.96.0.1": "range of Services", "127.0.0.1": "no machine's own",
	}
	for address, phrase := range claims {
		liar.register(t, slices.Compact([]string{own, rightful, address})...)
		liar.wantDenial(t, servingRequest("liar", own, address), phrase)
	}
	liar.wantDenial(t, servingRequest("liar", "kubernetes.default"), "not the name of the node")
	holder.wantCertificate(t, servingRequest("holder", rightful))

	if untouched, err = s.admin.CSRs().Get(ctx, untouched.Name, metav1.GetOptions{}); err != nil || len(untouched.Status.Conditions) > 0 {
		t.Errorf("the CSR of another signer has %v, %v", untouched.Status.Conditions, err)
	}
	need.Eventually(t, timeout, "the real kubelet's serving certificate", func() error {
		return s.admin.REST().Get().AbsPath("/api/v1/nodes", controlPlaneName, "proxy/healthz").Do(t.Context()).Error()
	})
}

func (s *site) testAutoApproval(t *testing.T) {
	const bindings = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"
	for name, role := range map[string]string{"kubeadm:node-autoapprove-bootstrap": "nodeclient",
		"kubeadm:node-autoapprove-certificate-rotation": "selfnodeclient"} {
		s.waitGone(t, bindings+"/"+name)
		must(t, s.api.Create(bindings, json.RawMessage(fmt.Sprintf(
			`{"metadata":{"name":%q},"roleRef":{"kind":"ClusterRole","name":"system:certificates.k8s.io:certificatesigningrequests:%s"}}`, name, role))))
		s.waitGone(t, bindings+"/"+name)
	}
}
