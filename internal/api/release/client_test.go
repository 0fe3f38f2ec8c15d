package release

import (
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestACAThatIsAddedLaterIsTrusted(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	store := filepath.Join(t.TempDir(), "store")
	t.Setenv("SSL_CERT_FILE", store)

	if _, _, err := Source(server.URL).Open(t.Context(), IndexFile, 0); err == nil || !strings.Contains(err.Error(), "unknown authority") {
		t.Fatalf("without its CA: %v", err)
	}
	if err := os.WriteFile(store, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o644); err != nil {
		t.Fatal(err)
	}
	body, _, err := Source(server.URL).Open(t.Context(), IndexFile, 0)
	if err != nil {
		t.Fatalf("with its CA: %v", err)
	}
	_ = body.Close()
}
