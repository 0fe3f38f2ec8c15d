package controlplane

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/testutil/testneed"
)

func TestARestoreKeepsTheSettingsOfANewerRelease(t *testing.T) {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, err := io.WriteString(writer, `{"version":1,"ofALaterRelease":7}`)
	testneed.Must(t, err)
	testneed.Must(t, writer.Close())
	patches := make(chan secret, 1)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var patch secret
		if r.Method == http.MethodPatch && json.NewDecoder(r.Body).Decode(&patch) == nil {
			patches <- patch
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(secret{Data: map[string][]byte{clusterstate.SpecKey: packed.Bytes()}})
	}))
	defer server.Close()

	s := &settings{parts: &parts{store: &store{}}}
	s.spec.LoadBalancer = true
	s.api, err = kubeapi.NewUnverified(server.URL)
	testneed.Must(t, err)
	testneed.Must(t, s.correctRestored(t.Context()))
	if len(patches) == 0 {
		t.Fatal("the settings were not corrected")
	}
	reader, err := gzip.NewReader(bytes.NewReader((<-patches).Data[clusterstate.SpecKey]))
	testneed.Must(t, err)
	text, err := io.ReadAll(reader)
	testneed.Must(t, err)
	if !strings.Contains(string(text), `"ofALaterRelease":7`) || !strings.Contains(string(text), `"loadBalancer":true`) {
		t.Errorf("the cluster has %s", text)
	}
}
