package personalize

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/util/cert"

	"imgbuild/internal/testutil/testneed"
)

// tunnelTo is a proxy that leads each CONNECT to one address.
func tunnelTo(address string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		far := must(net.Dial("tcp", address))
		defer far.Close()
		near, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer near.Close()
		fmt.Fprint(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(near, far) }()
		_, _ = io.Copy(far, near)
	}
}

// Only the proxy knows the server's name, and only the blueprint its CA.
func TestIgnitionFetchesThroughTheProxyWithThePrivateCA(t *testing.T) {
	program := testneed.Built(t, "lib/imgbuild/amd64/ignition")
	chain, key, err := cert.GenerateSelfSignedCertKey("config.invalid", nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"ignition": {"version": "3.5.0"}, "storage": {"files": [{"path": "/etc/from-afar"}]}}`)
	}))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{must(tls.X509KeyPair(chain, key))}}
	server.StartTLS()
	defer server.Close()
	proxy := httptest.NewServer(tunnelTo(server.Listener.Addr().String()))
	defer proxy.Close()

	butane := write(t, "site.bu", header+"ignition: {config: {merge: [{source: 'https://config.invalid/'}]}}")
	ca := must(cert.EncodeCertificates(must(cert.ParseCertsPEM(chain))[1]))
	target := worker(t, fmt.Sprintf("proxy.url = %q\ncustomizations.cacerts.pem_certs = [%q]", proxy.URL, ca))
	config := must(must(Load(Options{Configs: []string{butane}})).Render(target)).Ignition
	dir := filepath.Dir(write(t, "user.ign", string(config)))

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute) // It would try for ever.
	defer cancel()
	fetch := exec.CommandContext(ctx, program, "--log-to-stdout", "--root", dir, "--platform", "metal", "--stage", "fetch",
		"--config-cache", dir+"/fetched", "--state-file", dir+"/state", "--neednet", dir+"/neednet")
	fetch.Env = []string{"IGNITION_SYSTEM_CONFIG_DIR=" + dir}
	if log, err := fetch.CombinedOutput(); err != nil || !strings.Contains(string(must(os.ReadFile(dir+"/fetched"))), "/etc/from-afar") {
		t.Errorf("%v: %s", err, log)
	}
}
