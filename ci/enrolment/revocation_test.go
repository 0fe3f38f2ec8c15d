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

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/internal/clusterstate"
	"imgbuild/internal/enrol"
)

// What a request of a revoked node meets.
const (
	allowed   = "allowed"
	byPolicy  = "denied as revoked"
	forbidden = "forbidden"
	unknown   = "unauthorised"
)

const (
	tokenPath    = "/api/v1/namespaces/default/serviceaccounts/default/token"
	tokenRequest = `{"spec":{"boundObjectRef":{"apiVersion":"v1","kind":"Pod","name":"tenant","uid":"UID"}}}`
)

// revokedRights is the table of docs/enrolment.md, for the node "stolen" while its pod exists.
var revokedRights = []struct{ method, path, body, want string }{
	{"POST", "/api/v1/nodes", `{"metadata":{"name":"stolen"}}`, byPolicy},
	{"POST", "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases", `{"metadata":{"name":"stolen"}}`, byPolicy},
	{"POST", "/api/v1/namespaces/default/events", `{"metadata":{"name":"e"},"involvedObject":{"namespace":"default"}}`, byPolicy},
	{"PATCH", "/api/v1/namespaces/default/pods/tenant/status", `{"status":{"message":"mine"}}`, byPolicy},
	{"DELETE", "/api/v1/namespaces/default/pods/tenant", ``, byPolicy},
	{"POST", tokenPath, tokenRequest, byPolicy},

	{"GET", "/api/v1/pods?fieldSelector=spec.nodeName=stolen", ``, allowed},
	{"GET", "/api/v1/namespaces/default/secrets/mounted", ``, allowed},
	{"GET", "/api/v1/services", ``, allowed},
	{"GET", "/api/v1/namespaces/default/endpoints/kubernetes", ``, allowed},
	{"GET", "/apis/certificates.k8s.io/v1/certificatesigningrequests", ``, allowed},
	{"GET", "/apis/node.k8s.io/v1/runtimeclasses", ``, allowed},
	{"GET", "/apis/storage.k8s.io/v1/csidrivers", ``, allowed},
	{"GET", "/api/v1/namespaces/kube-public/configmaps/imgbuild", ``, allowed},
	{"GET", "/api/v1/namespaces/kube-system/configmaps/kubelet-config", ``, allowed},
	{"GET", "/api/v1/namespaces/kube-system/configmaps/kubeadm-config", ``, allowed},
	{"GET", "/version", ``, allowed},
	{"POST", "/apis/authentication.k8s.io/v1/tokenreviews", `{"spec":{"token":"x"}}`, allowed},
	{"POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", `{"spec":{"user":"x","nonResourceAttributes":{"verb":"get","path":"/"}}}`, allowed},

	{"GET", "/api/v1/namespaces/default/secrets/unmounted", ``, forbidden},
	{"GET", "/api/v1/pods", ``, forbidden},
	{"GET", "/api/v1/nodes", ``, forbidden},
	{"GET", "/api/v1/nodes/cp", ``, forbidden},
	{"GET", "/api/v1/nodes/cp/proxy/pods", ``, forbidden},
	{"GET", "/api/v1/namespaces/imgbuild-system/configmaps", ``, forbidden},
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
	case strings.Contains(err.Error(), "this node is revoked"):
		return byPolicy
	}
	return forbidden
}

// placePod binds a pod with a Secret to a node, and returns its UID.
func (s *site) placePod(t *testing.T, node string) string {
	for _, name := range []string{"mounted", "unmounted"} {
		must(t, s.api.Create("/api/v1/namespaces/default/secrets", corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}}))
	}
	// The finalizer keeps the pod from being collected while the test looks.
	need.Eventually(t, patience, "the pod", func() error {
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
	need.Eventually(t, patience, method+" "+path+" to be "+want, func() error {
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
	node.await(t, "GET", "/api/v1/namespaces/default/secrets/mounted", "", allowed)
	watch, err := node.Secrets("default").Watch(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=mounted"})
	must(t, err)
	defer watch.Stop()
	pod := s.withToken(t, node.podToken(t, uid))
	token := s.record(t, "stolen").Bootstrap.TokenID

	s.run(t, "nodes", "revoke", "stolen")
	s.waitGone(t, "/api/v1/nodes/stolen")
	s.waitGone(t, "/api/v1/namespaces/kube-system/secrets/bootstrap-token-"+token)
	d.expect(t, enrol.Refused, "it is revoked", "imgbuild nodes readmit stolen")
	renamed := d.reimaged()
	renamed.facts.Name = "innocent"
	renamed.expect(t, enrol.Refused, "its hardware is revoked")
	s.newDevice("stolen").expect(t, enrol.Refused, "the name stolen is revoked")
	s.withToken(t, s.token(t)).wantDenial(t, clientRequest("stolen", newKey()), "stolen is revoked")

	first := revokedRights[0]
	node.await(t, first.method, first.path, first.body, byPolicy)
	for _, right := range revokedRights {
		if got := node.try(t.Context(), right.method, right.path, strings.Replace(right.body, "UID", uid, 1)); got != right.want {
			t.Errorf("%s %s is %s, want %s", right.method, right.path, got, right.want)
		}
	}
	if _, err := submit(t.Context(), node.Client, clientRequest("stolen", newKey())); err == nil || !strings.Contains(err.Error(), "revoked") {
		t.Errorf("its renewal meets %v", err)
	}
	pod.await(t, "GET", "/api", "", allowed)
	must(t, s.api.Patch("/api/v1/namespaces/default/pods/tenant", `{"metadata":{"finalizers":null}}`))
	_ = s.api.Delete("/api/v1/namespaces/default/pods/tenant?gracePeriodSeconds=0") // It may have been collected.
	node.await(t, "GET", "/api/v1/namespaces/default/secrets/mounted", "", forbidden)
	// The API server checks a watch only when it begins.
	must(t, s.api.Patch("/api/v1/namespaces/default/secrets/mounted", `{"stringData":{"password":"new"}}`))
	need.Eventually(t, patience, "the new password on the old watch", func() error {
		select {
		case event := <-watch.ResultChan():
			if secret, ok := event.Object.(*corev1.Secret); ok && string(secret.Data["password"]) == "new" {
				return nil
			}
		default:
		}
		return errors.New("it has not come")
	})
	pod.await(t, "GET", "/api", "", unknown)

	s.run(t, "nodes", "readmit", "stolen")
	node.register(t)
	node.wantCertificate(t, clientRequest("stolen", newKey()))
	d.await(t, enrol.Admitted)
}

func (s *site) testReplacement(t *testing.T) {
	d := s.newDevice("replaced")
	old := s.join(t, d)
	s.run(t, "nodes", "revoke", "replaced")
	old.await(t, "POST", "/api/v1/nodes", `{"metadata":{"name":"replaced"}}`, byPolicy)
	s.run(t, "nodes", "readmit", "replaced", "--new-hardware")
	old.await(t, "POST", "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases", `{"metadata":{"name":"replaced"}}`, allowed)
	old.wantDenial(t, clientRequest("replaced", newKey()), "revoked")

	s.join(t, s.newDevice("replaced")).wantCertificate(t, clientRequest("replaced", newKey()))
	d.expect(t, enrol.Refused, "has gone to other hardware")
	old.wantDenial(t, clientRequest("replaced", newKey()), "given to another machine")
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
	s.run(t, "nodes", "revoke", "ghost")
	s.waitGone(t, "/api/v1/nodes/ghost")
	need.Eventually(t, patience, "the control plane's copy", func() error {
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
