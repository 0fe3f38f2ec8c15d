package netboot

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientapi "k8s.io/client-go/tools/clientcmd/api"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/diagnosis"
	"imgbuild/pkg/internal/cluster/client"
	"imgbuild/pkg/internal/netboot/installs"
	"imgbuild/pkg/internal/netboot/statuspage"
	"imgbuild/pkg/nodeconfig"
)

// apiWith connects to a stand-in for an API server that has these Nodes.
func apiWith(t *testing.T, nodes ...corev1.Node) *client.API {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(corev1.NodeList{Items: nodes})
	}))
	t.Cleanup(server.Close)
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	path := filepath.Join(t.TempDir(), "kubeconfig")
	err := clientcmd.WriteToFile(clientapi.Config{
		Clusters:  map[string]*clientapi.Cluster{"shop": {Server: server.URL, CertificateAuthorityData: ca}},
		AuthInfos: map[string]*clientapi.AuthInfo{"admin": {Token: "any"}},
		Contexts:  map[string]*clientapi.Context{"shop": {Cluster: "shop", AuthInfo: "admin"}}, CurrentContext: "shop",
	}, path)
	if err != nil {
		t.Fatal(err)
	}
	api, err := client.ConnectDirectly(path)
	if err != nil {
		t.Fatal(err)
	}
	return api
}

func TestANodesDiagnosisIsOnTheFleetPage(t *testing.T) {
	const kubeletsWord = "container runtime is down"
	sentence := diagnosis.New(diagnosis.Runtime, "see 'journalctl -u containerd'", "containerd does not run").String()
	var nodes []corev1.Node
	var entries []installs.Entry
	for name, said := range map[string]string{"explained": sentence, "silent": ""} {
		var node corev1.Node
		node.Name, node.Annotations = name, map[string]string{clusterstate.DiagnosisAnnotation: said}
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionFalse, Message: kubeletsWord}}
		var entry installs.Entry
		entry.Row = clusterspec.Row{Name: name, Role: nodeconfig.Worker}
		nodes, entries = append(nodes, node), append(entries, entry)
	}

	// The watch ends after the look in which a machine's stage changes.
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	fleet, err := installs.Open(filepath.Join(t.TempDir(), "state"), installs.Limits{}, func(string) { stop() })
	if err != nil {
		t.Fatal(err)
	}
	defer fleet.Close()
	fleet.SetInventory(entries)
	s := &server{api: apiWith(t, nodes...), fleet: fleet, log: io.Discard}
	if err := s.watchCluster(ctx); err != nil {
		t.Fatal(err)
	}

	get := func(path string) string {
		response := httptest.NewRecorder()
		statuspage.New("shop", fleet.Status, true).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "http://localhost"+path, nil))
		return response.Body.String()
	}
	var shown installs.Status
	if err := json.Unmarshal([]byte(get("/status.json")), &shown); err != nil || len(shown.Machines) != 2 {
		t.Fatalf("%+v, %v", shown, err)
	}
	for i, want := range []string{sentence, kubeletsWord} {
		if m := shown.Machines[i]; m.Stage != installs.NotReady || m.Message != want {
			t.Errorf("%s is %s: %q, want %q", m.Name, m.Stage, m.Message, want)
		}
	}
	if table := get("/machines.csv"); !strings.Contains(table, sentence) {
		t.Errorf("the table is\n%s", table)
	}
}
