package netcheck

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"imgbuild/internal/api/diagnosis"
)

func TestAServerOnLoopbackIsNamedAsTheCause(t *testing.T) {
	closed := httptest.NewTLSServer(http.NotFoundHandler())
	closed.Close()
	for _, server := range []string{closed.URL, strings.Replace(closed.URL, "127.0.0.1", "localhost", 1)} {
		got := Walk(t.Context(), Target{Server: server}).Broken
		// A machine without a network is told of that first, unless the server is an address on loopback.
		if server != closed.URL && checkLinks().Found() {
			continue
		}
		if got.Code != diagnosis.PortClosed || !strings.Contains(got.Cause, "this machine itself") || !strings.Contains(got.Remedy, "kubeconfig") {
			t.Errorf("%s: got %+v", server, got)
		}
	}
}
