//go:build integration

package enrolment

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/internal/api/clusterstate"
)

// formerAdmin is a copy of the directory's kubeconfig from before a rotation.
type formerAdmin struct {
	*kubelet
	path   string
	config *rest.Config
}

// rotateAdmin gives the site the new credential, and returns the old one.
func (s *site) rotateAdmin(t *testing.T) formerAdmin {
	t.Helper()
	old := formerAdmin{path: s.api.Kubeconfig}
	var err error
	old.config, err = clientcmd.BuildConfigFromFlags("", old.path)
	must(t, err)
	old.kubelet = s.newKubelet(t, "admin", old.config)
	secrets, err := old.Secrets("").Watch(t.Context(), metav1.ListOptions{})
	must(t, err)
	defer secrets.Stop()
	old.wantFromKubelet(t, http.StatusOK)

	s.run(t, "cluster", "rotate-admin")
	s.api = kube.Open(t, s.lan, s.dir)
	wantEnd(t, secrets)
	return old
}

func (s *site) testRotatedAdmin(t *testing.T) {
	s.rotateAdmin(t).wantDenied(t)
	must(t, s.api.Get("/api/v1/nodes", &struct{}{}))
	s.run(t, "cluster", "snapshot", "-o", filepath.Join(t.TempDir(), "snapshot"))
}

// wantDenied tries the API, the member port and the kubelet's port.
func (a formerAdmin) wantDenied(t *testing.T) {
	t.Helper()
	for _, path := range []string{"/api/v1/secrets", "/version"} {
		if got := a.try(t.Context(), "GET", path, ""); got != asRevoked {
			t.Errorf("GET %s is %s", path, got)
		}
	}
	snapshot := filepath.Join(t.TempDir(), "snapshot")
	said, err := a.site.lan.Command(t.Context(), need.Imgbuild(t), "cluster", "snapshot", "-o", snapshot, "--kubeconfig", a.path).CombinedOutput()
	if _, missing := os.Stat(snapshot); err == nil || missing == nil || !strings.Contains(string(said), clusterstate.RevokedCertificateReason) {
		t.Errorf("a snapshot gives %v: %s", err, said)
	}
	a.wantFromKubelet(t, http.StatusForbidden)
}

// wantFromKubelet waits until the control plane's kubelet answers with that status.
func (a formerAdmin) wantFromKubelet(t *testing.T, status int) {
	t.Helper()
	pair, err := tls.X509KeyPair(a.config.CertData, a.config.KeyData)
	must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(a.config.CAData)
	config := &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: roots, ServerName: controlPlaneName}
	client := http.Client{Timeout: timeout, Transport: &http.Transport{DialContext: a.site.lan.DialContext, TLSClientConfig: config, DisableKeepAlives: true}}
	need.Eventually(t, timeout, fmt.Sprint("status ", status, " from the kubelet"), func() error {
		response, err := client.Get("https://" + net.JoinHostPort(endpoint, "10250") + "/pods")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != status {
			return errors.New(response.Status)
		}
		return nil
	})
}
