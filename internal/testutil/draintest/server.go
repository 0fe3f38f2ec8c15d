// Package draintest is an API server for tests of drains and of lists. It holds Nodes, pods and volumes in memory.
package draintest

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"imgbuild/internal/testutil/testneed"
)

// Server is safe to read and change between requests, or under its lock.
type Server struct {
	sync.Mutex
	URL string
	CA  []byte

	Nodes   []corev1.Node
	Pods    []corev1.Pod
	Volumes []corev1.PersistentVolume
	// Recreate brings each evicted pod back under its name, as a controller does with a pod that is bound to its node.
	Recreate bool
	// Refusals are the answers to evictions, by the pod's name.
	Refusals map[string]*apierrors.StatusError

	// Evicted names the pod of each eviction.
	Evicted []string
	// Unpaged counts the lists that were asked for without a limit.
	Unpaged int
}

// Start runs a server on the loopback interface until the test ends.
func Start(t testing.TB) *Server {
	s := &Server{}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /api/v1/pods", func(w http.ResponseWriter, r *http.Request) {
		elsewhere := func(p corev1.Pod) bool { return r.FormValue("fieldSelector") != "spec.nodeName="+p.Spec.NodeName }
		list(s, w, r, slices.DeleteFunc(slices.Clone(s.Pods), elsewhere))
	})
	mux.HandleFunc("GET /api/v1/nodes", func(w http.ResponseWriter, r *http.Request) { list(s, w, r, s.Nodes) })
	mux.HandleFunc("GET /api/v1/persistentvolumes", func(w http.ResponseWriter, r *http.Request) { list(s, w, r, s.Volumes) })
	mux.HandleFunc("GET /api/v1/namespaces/{namespace}/{resource}", func(w http.ResponseWriter, r *http.Request) {
		list(s, w, r, []struct{}{})
	})
	mux.HandleFunc("/api/v1/nodes/{name}", s.node)
	mux.HandleFunc("POST /api/v1/namespaces/default/pods/{name}/eviction", s.evict)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.Lock()
		defer s.Unlock()
		w.Header().Set("Content-Type", "application/json")
		mux.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	s.URL, s.CA = server.URL, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return s
}

// Kubeconfig writes a kubeconfig for the server, and returns its path.
func (s *Server) Kubeconfig(t testing.TB) string {
	ca, _ := json.Marshal(s.CA) // Bytes always encode.
	path := filepath.Join(t.TempDir(), "kubeconfig")
	text := fmt.Appendf(nil, `{"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
		"clusters": [{"name": "c", "cluster": {"server": %q, "certificate-authority-data": %s}}],
		"users": [{"name": "u", "user": {"token": "t"}}]}`, s.URL, ca)
	testneed.Must(t, os.WriteFile(path, text, 0o600))
	return path
}

// Pod returns a running pod. With an empty kind it has no controller.
func Pod(name, node, controllerKind string) corev1.Pod {
	pod := corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, UID: types.UID(name)},
		Spec:       corev1.PodSpec{NodeName: node},
		Status:     corev1.PodStatus{Phase: corev1.PodRunning},
	}
	if controllerKind != "" {
		pod.OwnerReferences = []metav1.OwnerReference{{Kind: controllerKind, Controller: new(true)}}
	}
	return pod
}

// Node returns a Node whose Ready condition has had this status since then.
func Node(name string, ready corev1.ConditionStatus, since metav1.Time) corev1.Node {
	condition := corev1.NodeCondition{Type: corev1.NodeReady, Status: ready, LastTransitionTime: since, LastHeartbeatTime: since}
	return corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name}},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{condition}},
	}
}

// Volume returns a local volume on the nodes that have this label.
func Volume(name, key, value string) corev1.PersistentVolume {
	requirement := corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}
	terms := []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{requirement}}}
	return corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PersistentVolumeSpec{
		PersistentVolumeSource: corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/var/data"}},
		NodeAffinity:           &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: terms}},
	}}
}

func list[T any](s *Server, w http.ResponseWriter, r *http.Request, all []T) {
	var page struct {
		Metadata metav1.ListMeta `json:"metadata"`
		Items    []T             `json:"items"`
	}
	start, _ := strconv.Atoi(r.FormValue("continue"))
	limit, _ := strconv.Atoi(r.FormValue("limit"))
	page.Items = all[min(start, len(all)):]
	if limit == 0 {
		s.Unpaged++
	} else if len(page.Items) > limit {
		page.Items, page.Metadata.Continue = page.Items[:limit], strconv.Itoa(start+limit)
	}
	_ = json.NewEncoder(w).Encode(page) // The client may hang up on a large page.
}

func (s *Server) node(w http.ResponseWriter, r *http.Request) {
	i := slices.IndexFunc(s.Nodes, func(n corev1.Node) bool { return n.Name == r.PathValue("name") })
	if i < 0 {
		http.NotFound(w, r)
		return
	}
	if r.Method == http.MethodPatch {
		_ = json.NewDecoder(r.Body).Decode(&s.Nodes[i])
	}
	_ = json.NewEncoder(w).Encode(s.Nodes[i])
	if r.Method == http.MethodDelete {
		s.Nodes = slices.Delete(s.Nodes, i, i+1)
	}
}

func (s *Server) evict(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("name")
	if refusal := s.Refusals[name]; refusal != nil {
		status := refusal.Status()
		status.APIVersion, status.Kind = "v1", "Status"
		w.WriteHeader(int(status.Code))
		_ = json.NewEncoder(w).Encode(status)
		return
	}
	i := slices.IndexFunc(s.Pods, func(p corev1.Pod) bool { return p.Name == name })
	if i < 0 {
		http.NotFound(w, r)
		return
	}
	s.Evicted = append(s.Evicted, name)
	if s.Recreate {
		s.Pods[i].UID += "+"
	} else {
		s.Pods = slices.Delete(s.Pods, i, i+1)
	}
	fmt.Fprint(w, "{}")
}
