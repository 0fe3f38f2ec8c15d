package client

import (
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd/api"
)

func TestATokenMadeThroughATunnelNamesTheClustersOwnAddress(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		reply := "{}"
		if strings.HasSuffix(r.URL.Path, "/cluster-info") {
			reply = `{"data": {"kubeconfig": "{apiVersion: v1, kind: Config, clusters: [{name: '', cluster: {server: 'https://192.0.2.10:6443'}}]}"}}`
		}
		_, _ = io.WriteString(w, reply)
	}))
	defer server.Close()
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	connection, err := newAPI(&api.Config{
		CurrentContext: "a",
		Contexts:       map[string]*api.Context{"a": {Cluster: "a", AuthInfo: "a"}},
		Clusters:       map[string]*api.Cluster{"a": {Server: server.URL, CertificateAuthorityData: ca}},
		AuthInfos:      map[string]*api.AuthInfo{"a": {Token: "admin"}},
	}, "test")
	if err != nil {
		t.Fatal(err)
	}
	token, err := connection.CreateToken(t.Context(), 0, "")
	for _, text := range []string{token.Server, token.JoinCommand, string(token.Kubeconfig)} {
		if err != nil || !strings.Contains(text, "192.0.2.10:6443") {
			t.Errorf("got %s, %v", text, err)
		}
	}
}
