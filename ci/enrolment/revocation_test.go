//go:build integration

package enrolment

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/enrol"
)

// What a request of a revoked node meets.
const (
	allowed    = "allowed"
	asRevoked  = "denied as revoked"
	asReplaced = "denied as another machine's"
	forbidden  = "forbidden"
	unknown    = "unauthorised"
)

const (
	mountedSecret = "/api/v1/namespaces/default/secrets/mounted"
	tokenPath     = "/api/v1/namespaces/default/serviceaccounts/default/token"
	tokenRequest  = `{"spec":{"boundObjectRef":{"apiVersion":"v1","kind":"Pod","name":"tenant","uid":"UID"}}}`
)

// nodeRights are what the node "stolen" may do while its pod exists.
var nodeRights = []struct{ method, path, body string }{
	{"POST", "/api/v1/nodes", `{"metadata":{"name":"stolen"}}`},
	{"POST", "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases", `{"metadata":{"name":"stolen"}}`},
	{"POST", "/api/v1/namespaces/default/events", `{"metadata":{"name":"e"},"involvedObject":{"namespace":"default"}}`},
	{"PATCH", "/api/v1/namespaces/default/pods/tenant/status", `{"status":{"message":"mine"}}`},
	{"DELETE", "/api/v1/namespaces/default/pods/tenant", ``},
	{"POST", tokenPath, tokenRequest},
	{"GET", "/api/v1/pods?fieldSelector=spec.nodeName=stolen", ``},
	{"GET", mountedSecret, ``},
	{"GET", "/api/v1/services", ``},
	{"GET", "/api/v1/namespaces/default/endpoints/kubernetes", ``},
	{"GET", "/apis/certificates.k8s.io/v1/certificatesigningrequests", ``},
	{"GET", "/apis/node.k8s.io/v1/runtimeclasses", ``},
	{"GET", "/apis/storage.k8s.io/v1/csidrivers", ``},
	{"GET", "/api/v1/namespaces/kube-public/configmaps/imgbuild", ``},
	{"GET", "/api/v1/namespaces/kube-system/configmaps/kubelet-config", ``},
	{"GET", "/api/v1/namespaces/kube-system/configmaps/kubeadm-config", ``},
	{"GET", "/version", ``},
	{"POST", "/apis/authentication.k8s.io/v1/tokenreviews", `{"spec":{"token":"x"}}`},
	{"POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", `{"spec":{"user":"x","nonResourceAttributes":{"verb":"get","path":"/"}}}`},
}

func (k *kubelet) try(ctx context.Context, method, target, body string) string {
	path, selector, _ := strings.Cut(target, "?fieldSelector=")
	request := k.REST().Verb(method).AbsPath(path).SetHeader("Content-Type", "application/json").Body([]byte(body))
	if method == http.MethodPatch {
		request.SetHeader("Content-Type", "application/merge-patch+json")
	}
	if method != http.MethodGet {
		request.Param("dryRun", metav1.DryRunAll)
	} else if selector != "" {
		request.Param("fieldSelector", selector)
	}
	switch err := request.Do(ctx).Error(); {
	case err == nil:
		return allowed
	case apierrors.IsUnauthorized(err):
		return unknown
	case !apierrors.IsForbidden(err):
		return err.Error()
	case strings.Contains(err.Error(), clusterstate.RevokedNodeReason), strings.Contains(err.Error(), clusterstate.RevokedCertificateReason):
		return asRevoked
	case strings.Contains(err.Error(), clusterstate.ReplacedNodeReason):
		return asReplaced
	}
	return forbidden
}

// placePod binds a pod with a Secret to a node, and returns its UID.
func (s *site) placePod(t *testing.T, node string) string {
	for _, name := range []string{"mounted", "unmounted"} {
		must(t, s.api.Create("/api/v1/namespaces/default/secrets", corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}}))
	}
	// The finalizer keeps the pod from being collected while the test looks.
	need.Eventually(t, timeout, "the pod", func() error {
		return s.api.Create("/api/v1/namespaces/default/pods", json.RawMessage(fmt.Sprintf(`{"metadata":{"name":"tenant","finalizers":["example.com/test"]},
			"spec":{"nodeName":%q,"containers":[{"name":"c","image":"none"}],"volumes":[{"name":"v","secret":{"secretName":"mounted"}}]}}`, node)))
	})
	var pod corev1.Pod
	must(t, s.api.Get("/api/v1/namespaces/default/pods/tenant", &pod))
	return string(pod.UID)
}

// podToken returns the service account token of the pod.
func (k *kubelet) podToken(t *testing.T, uid string) string {
	body, err := k.REST().Post().AbsPath(tokenPath).SetHeader("Content-Type", "application/json").
		Body([]byte(strings.Replace(tokenRequest, "UID", uid, 1))).DoRaw(t.Context())
	var reply struct{ Status struct{ Token string } }
	must(t, errors.Join(err, json.Unmarshal(body, &reply)))
	return reply.Status.Token
}

func (k *kubelet) await(t *testing.T, method, path, body, want string) {
	t.Helper()
	need.Eventually(t, timeout, method+" "+path+" to be "+want, func() error {
		if got := k.try(t.Context(), method, path, body); got != want {
			return fmt.Errorf("it is %s", got)
		}
		return nil
	})
}

func (s *site) testRevokedNode(t *testing.T) {
	d := s.newDevice("stolen")
	node := s.join(t, d)
	uid := s.placePod(t, "stolen")
	node.await(t, "GET", mountedSecret, "", allowed)
	secrets, err := node.Secrets("default").Watch(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=mounted"})
	must(t, err)
	defer secrets.Stop()
	pod := s.withToken(t, node.podToken(t, uid))
	pod.await(t, "GET", "/api", "", allowed)
	token := s.record(t, "stolen").Bootstrap.TokenID

	s.run(t, "nodes", "revoke", "stolen", "--yes")
	// The command has waited for the control plane, so there is no moment of grace.
	for _, right := range nodeRights {
		if got := node.try(t.Context(), right.method, right.path, strings.Replace(right.body, "UID", uid, 1)); got != asRevoked {
			t.Errorf("%s %s is %s", right.method, right.path, got)
		}
	}
	node.wantRefusedRenewal(t)
	wantEnd(t, secrets)
	if got := pod.try(t.Context(), "GET", "/api", ""); got != asRevoked {
		t.Errorf("the token of its pod is %s", got)
	}
	s.waitGone(t, "/api/v1/nodes/stolen")
	s.waitGone(t, "/api/v1/namespaces/kube-system/secrets/bootstrap-token-"+token)
	d.expect(t, enrol.Refused, "it is revoked", "imgbuild nodes readmit stolen")
	renamed := d.reimaged()
	renamed.facts.Name = "innocent"
	renamed.expect(t, enrol.Refused, "its hardware is revoked")
	s.newDevice("stolen").expect(t, enrol.Refused, "the name stolen is revoked")
	s.withToken(t, s.token(t)).wantDenial(t, clientRequest("stolen", newKey()), "stolen is revoked")

	must(t, s.api.Patch("/api/v1/namespaces/default/pods/tenant", `{"metadata":{"finalizers":null}}`))
	_ = s.api.Delete("/api/v1/namespaces/default/pods/tenant?gracePeriodSeconds=0") // It may have been collected.
	pod.await(t, "GET", "/api", "", unknown)

	s.run(t, "nodes", "readmit", "stolen")
	node.register(t)
	node.wantCertificate(t, clientRequest("stolen", newKey()))
	d.await(t, enrol.Admitted)
}

// wantEnd waits until the API server has ended a watch, which it authorizes only at the start.
func wantEnd(t *testing.T, events watch.Interface) {
	t.Helper()
	timeout := time.After(timeout)
	for {
		select {
		case _, open := <-events.ResultChan():
			if !open {
				return
			}
		case <-timeout:
			t.Error("its watch stays open")
			return
		}
	}
}

func (s *site) testReplacement(t *testing.T) {
	d := s.newDevice("replaced")
	first := s.join(t, d)
	need.Eventually(t, timeout, "the default service account", func() error {
		return s.api.Get("/api/v1/namespaces/default/serviceaccounts/default", &struct{}{})
	})
	renewed := first.wantCertificate(t, clientRequest("replaced", newKey()))
	must(t, s.api.Create("/api/v1/namespaces/default/pods",
		json.RawMessage(`{"metadata":{"name":"left"},"spec":{"nodeName":"replaced","containers":[{"name":"c","image":"none"}]}}`)))
	s.run(t, "nodes", "revoke", "replaced", "--yes")
	s.run(t, "nodes", "readmit", "replaced", "--new-hardware")
	if err := s.api.Get("/api/v1/namespaces/default/pods/left", &struct{}{}); !errors.Is(err, kube.ErrNotFound) {
		t.Errorf("a pod of the old machine is left for the new one (%v)", err)
	}
	first.await(t, "GET", "/api/v1/services", "", asReplaced)

	successor := s.join(t, s.newDevice("replaced")).wantCertificate(t, clientRequest("replaced", newKey()))
	successor.await(t, "GET", "/api/v1/nodes/replaced", "", allowed)
	d.expect(t, enrol.Refused, "has gone to other hardware")
	for _, old := range []*kubelet{first, renewed} {
		if got := old.try(t.Context(), "GET", "/api/v1/nodes/replaced", ""); got != asReplaced {
			t.Errorf("a read with a certificate of the old machine is %s", got)
		}
		old.wantRefusedRenewal(t)
	}
}

func (s *site) testRevokedFleetKey(t *testing.T) {
	known := s.newDevice("early")
	known.expect(t, enrol.Admitted)
	s.run(t, "cluster", "rotate-key", "--revoke-old")
	// With a name that is taken, it cannot get in before the revocation has arrived.
	s.newDevice("early").await(t, enrol.Refused, "fleet key", "is revoked")
	late := s.newDevice("late")
	late.expect(t, enrol.Refused, "fleet key", "is revoked")
	known.expect(t, enrol.Admitted)
	late.facts.Token = s.token(t)
	late.expect(t, enrol.Admitted)

	s.readFleetKey(t)
	s.newDevice("new-key").await(t, enrol.Admitted)
}

// testLedgerOutlastsAPI leaves the API as a restore of an earlier snapshot would.
func (s *site) testLedgerOutlastsAPI(t *testing.T) {
	d := s.newDevice("ghost")
	s.join(t, d)
	s.run(t, "nodes", "revoke", "ghost", "--yes")
	s.waitGone(t, "/api/v1/nodes/ghost")
	need.Eventually(t, timeout, "the control plane's copy", func() error {
		_, err := s.controlPlane.Shell("grep -q ghost " + clusterstate.RevocationsPath)
		return err
	})

	s.controlPlane.Run(t, "systemctl", "kill", "--signal=STOP", clusterstate.ControllerUnit)
	for _, name := range []string{clusterstate.RevocationsName, clusterstate.MachineName("ghost")} {
		must(t, s.admin.ConfigMaps(clusterstate.Namespace).Delete(t.Context(), name, metav1.DeleteOptions{}))
	}
	for _, name := range []string{"ghost", "unrecorded"} {
		must(t, s.api.Create("/api/v1/nodes", corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}))
	}
	s.controlPlane.Run(t, "systemctl", "kill", "--signal=KILL", clusterstate.ControllerUnit)

	s.waitServing(t)
	d.expect(t, enrol.Refused, "it is revoked")
	s.waitGone(t, "/api/v1/nodes/ghost")
	ledger, err := s.admin.ConfigMaps(clusterstate.Namespace).Get(t.Context(), clusterstate.RevocationsName, metav1.GetOptions{})
	if err != nil || !strings.Contains(ledger.Data[clusterstate.RecordKey], d.id()) {
		t.Errorf("the API's ledger is %v, %v", ledger, err)
	}
	s.api.WaitNode(t, "unrecorded", kube.Labelled(map[string]string{"node-role.kubernetes.io/worker": ""}))
}
