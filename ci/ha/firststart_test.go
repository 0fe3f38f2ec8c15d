//go:build integration && e2e

package ha

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
)

const (
	hookKubeconfig = "/etc/kubernetes/hook/kubeconfig"
	hookSettings   = `
[api_server.args]
authorization-mode = "Node,RBAC,Webhook"
authorization-webhook-config-file = "` + hookKubeconfig + `"
authorization-webhook-version = "v1"
authorization-webhook-cache-authorized-ttl = "0s"
[[api_server.mounts]]
host_path = "` + hookKubeconfig + `"
`
	hookServer = `{"apiVersion": "v1", "kind": "Config", "current-context": "hook",
		"contexts": [{"name": "hook", "context": {"cluster": "hook"}}],
		"clusters": [{"name": "hook", "cluster": {"server": %q, "certificate-authority-data": %q}}]}`
)

// serveAuthorizer runs a user's own authorizer, which has no opinion but gives a reason. It returns its kubeconfig.
func (s *site) serveAuthorizer(t *testing.T) []byte {
	url, ca := s.lan.ServeTLS(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "status": {"reason": "users-own-authorizer"}}`)
	}))
	return fmt.Appendf(nil, hookServer, url, base64.StdEncoding.EncodeToString(ca))
}

func (s *site) wantNoAPIServer(t *testing.T, name string) {
	t.Helper()
	s.waitSays(t, name, "does not serve without the cluster's settings")
	if s.count(name, "/etc/kubernetes/manifests/kube-apiserver.yaml") != 0 {
		t.Errorf("%s has an API server", name)
	}
}

// TestNoControlPlaneServesWithLess has a founder and a joiner that lack a mounted file. The file
// configures the user's own authorizer, which has to live beside the one that denies a revoked admin.
func TestNoControlPlaneServesWithLess(t *testing.T) {
	s := newSite(t, endpoint, rows(three...))
	settings, err := os.ReadFile(filepath.Join(s.dir, "cluster.toml"))
	must(t, err)
	s.write(t, "cluster.toml", string(settings)+"[api_server.args]\nno-such-flag = \"1\"\n")
	s.image = nsnode.Build(t, "controlplane", "--cluster", s.dir)
	hook := s.serveAuthorizer(t)

	s.chapter("the founder does not serve with settings that fail", func(t *testing.T) {
		s.start("cp1", s.image)
		s.waitSays(t, "cp1", "waits for cp2, cp3 to answer")
		s.run(t, "cluster", "found", "cp1", "--yes")
		s.waitSays(t, "cp1", "unknown flag: --no-such-flag")
		s.wantNoAPIServer(t, "cp1")
	})
	s.chapter("apply reaches it, and it serves once it has the file", func(t *testing.T) {
		s.write(t, "cluster.toml", string(settings)+hookSettings)
		if said, err := s.try(t, "cluster", "apply"); err == nil || !strings.Contains(said, hookKubeconfig+" is to be mounted") {
			t.Fatalf("%v: %s", err, said)
		}
		s.wantNoAPIServer(t, "cp1")
		s.nodes["cp1"].WriteFile(t, hookKubeconfig, hook)
		s.waitMembers(t, "cp1")
		s.waitHolder(t, "")
	})
	s.chapter("the user's authorizer is asked, after the one that denies", func(t *testing.T) {
		old := s.api
		s.run(t, "cluster", "rotate-admin")
		if err := old.Get(configMaps, &struct{}{}); err == nil || !strings.Contains(err.Error(), "this certificate is revoked") {
			t.Errorf("the old admin meets %v", err)
		}
		said, _ := s.nodes["cp1"].Shell("kubectl --kubeconfig /etc/kubernetes/admin.conf get --raw /api/v1/nodes --as nobody")
		if !strings.Contains(said, "users-own-authorizer") {
			t.Errorf("a user without rights meets %s", said)
		}
	})
	s.chapter("a joiner with an image from before waits, and learns of the rotation", func(t *testing.T) {
		s.start("cp2", s.image)
		s.waitSays(t, "cp2", hookKubeconfig+" is to be mounted")
		s.wantNoAPIServer(t, "cp2")
		need.Eventually(t, timeout, "the revocation on cp2", func() error {
			_, err := s.nodes["cp2"].Shell("grep -q replacedBy /var/lib/imgbuild/revocations.json")
			return err
		})
	})
	s.chapter("it takes corrected settings from its peer", func(t *testing.T) {
		s.write(t, "cluster.toml", string(settings)+"[api_server.args]\nevent-ttl = \"2h\"\n")
		s.run(t, "cluster", "apply")
		s.waitMembers(t, "cp1", "cp2")
		err := s.apiAt(t, s.lan, addressOf("cp2")).Get(configMaps, &struct{}{})
		if err == nil || !strings.Contains(err.Error(), "this certificate is revoked") {
			t.Errorf("on cp2 the old admin meets %v", err)
		}
	})
}
