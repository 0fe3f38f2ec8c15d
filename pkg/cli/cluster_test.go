package cli_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"imgbuild/internal/api/joinfile"
	"imgbuild/pkg/cli"
)

// tokenServer stands in for the API server of a cluster directory, on loopback.
type tokenServer struct {
	*httptest.Server
	t       *testing.T
	dir     string
	secrets chan map[string]string
}

func newTokenServer(t *testing.T) *tokenServer {
	t.Setenv("IMGBUILD_CLUSTER", "")
	t.Setenv("KUBECONFIG", "")
	s := &tokenServer{t: t, dir: filepath.Join(t.TempDir(), "lab"), secrets: make(chan map[string]string, 10)}
	s.Server = httptest.NewUnstartedServer(s)
	s.run(0, "init", s.dir, "--endpoint", s.Listener.Addr().String())

	ca, err := tls.LoadX509KeyPair(filepath.Join(s.dir, "secrets/ca.crt"), filepath.Join(s.dir, "secrets/ca.key"))
	s.must(err)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	s.must(err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: ca.Leaf.NotAfter}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, key.Public(), ca.PrivateKey)
	s.must(err)
	s.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}},
		ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: x509.NewCertPool()}
	s.TLS.ClientCAs.AddCert(ca.Leaf)
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.StartTLS()
	t.Cleanup(s.Close)
	return s
}

func (s *tokenServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var secret struct{ StringData map[string]string }
	if r.URL.Path != "/api/v1/namespaces/kube-system/secrets" || json.NewDecoder(r.Body).Decode(&secret) != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	s.secrets <- secret.StringData
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusCreated)
	_, _ = io.WriteString(w, "{}")
}

func (s *tokenServer) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *tokenServer) run(wantCode int, args ...string) (stdout, stderr string) {
	s.t.Helper()
	var out, errOut bytes.Buffer
	if code := cli.Run(s.t.Context(), append([]string{"cluster"}, args...), nil, &out, &errOut); code != wantCode {
		s.t.Fatalf("%q exits with %d, want %d:\n%s", args, code, wantCode, &errOut)
	}
	return out.String(), errOut.String()
}

// wantCredential checks that a node reads text as the token that was last created.
func (s *tokenServer) wantCredential(text string) map[string]string {
	s.t.Helper()
	credential, err := joinfile.Parse([]byte(text), nil)
	s.must(err)
	secret := <-s.secrets
	if credential.Token != secret["token-id"]+"."+secret["token-secret"] || credential.Server != s.URL || len(credential.ClientKey) > 0 {
		s.t.Errorf("the credential does not match the secret %v:\n%s", secret, text)
	}
	return secret
}

func TestClusterTokenWritesAPrivateFile(t *testing.T) {
	s := newTokenServer(t)
	path := filepath.Join(t.TempDir(), "kubeconfig")
	s.must(os.WriteFile(path, nil, 0o644))
	before := time.Now().Truncate(time.Second)
	stdout, stderr := s.run(0, "token", "--cluster", s.dir, "--ttl", "7d2h", "-o", path, "--json")

	text, err := os.ReadFile(path)
	s.must(err)
	secret := s.wantCredential(string(text))
	var result struct{ Expires time.Time }
	s.must(json.Unmarshal([]byte(stdout), &result))
	made := result.Expires.Add(-170 * time.Hour)
	if made.Before(before) || made.After(time.Now()) || secret["expiration"] != result.Expires.Format(time.RFC3339) {
		t.Errorf("the token expires at %s, and the result says %s", secret["expiration"], result.Expires)
	}
	if info, _ := os.Stat(path); info.Mode().Perm() != 0o600 || strings.Contains(stdout+stderr, secret["token-secret"]) {
		t.Errorf("the token is not private: mode %v, output %s%s", info.Mode(), stdout, stderr)
	}
}

func TestClusterTokenFindsTheCluster(t *testing.T) {
	s := newTokenServer(t)
	admin := filepath.Join(t.TempDir(), "admin")
	s.run(0, "kubeconfig", "--cluster", s.dir, "-o", admin)
	s.run(2, "token")

	stdout, stderr := s.run(0, "token", "--kubeconfig", admin, "--print-join-command", "--ttl", "0")
	if secret := s.wantCredential(stdout); secret["expiration"] != "" || !strings.Contains(stderr, "never expires") {
		t.Errorf("the token expires at %q: %s", secret["expiration"], stderr)
	}

	other := filepath.Join(t.TempDir(), "other")
	s.must(os.WriteFile(other, []byte("apiVersion: v1\nkind: Config\ncurrent-context: gone\n"), 0o600))
	t.Setenv("KUBECONFIG", other+":"+other+".absent:"+admin)
	if _, stderr := s.run(1, "token"); !strings.Contains(stderr, "gone") {
		t.Errorf("the error does not name the context: %s", stderr)
	}
	stdout, _ = s.run(0, "token", "--context", "lab-admin@lab")
	s.wantCredential(stdout)

	t.Setenv("IMGBUILD_CLUSTER", s.dir)
	stdout, _ = s.run(0, "token")
	s.wantCredential(stdout)
}

func TestClusterTokenFailsCleanly(t *testing.T) {
	s := newTokenServer(t)
	stranger := filepath.Join(t.TempDir(), "stranger")
	s.run(0, "init", stranger, "--endpoint", s.Listener.Addr().String())
	out := t.TempDir()
	fails := func(code int, phrase string, args ...string) {
		t.Helper()
		if stdout, stderr := s.run(code, append([]string{"token"}, args...)...); stdout != "" || !strings.Contains(stderr, phrase) {
			t.Errorf("%q prints %q and %q, want %q", args, stdout, stderr, phrase)
		}
	}
	for _, ttl := range []string{"-1h", "-1d", "7", "d", "7 days", "1d-1h", "99999d"} {
		fails(2, "--ttl", "--cluster", s.dir, "--ttl="+ttl)
	}
	fails(1, "cluster init", "--cluster", out)
	fails(1, "not a kubeconfig", "--kubeconfig", filepath.Join(s.dir, "cluster.toml"))
	fails(1, "cannot write", "--cluster", s.dir, "-o", filepath.Join(out, "absent", "file"))
	fails(1, "would overwrite", "--cluster", s.dir, "-o", filepath.Join(s.dir, "secrets/admin.kubeconfig"))
	fails(1, "not this cluster's API server", "--cluster", stranger)
	s.Close()
	fails(1, "cannot reach the API server at "+s.URL, "--cluster", s.dir, "-o", filepath.Join(out, "file"))
	if entries, _ := os.ReadDir(out); len(entries) > 0 || len(s.secrets) > 0 {
		t.Errorf("the failures left %v and %d tokens", entries, len(s.secrets))
	}
}

func TestClusterInitRefusesBadFlagsBeforeWriting(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "lab")
	_, stderr := (&tokenServer{t: t}).run(2, "init", dir, "--endpoint", "192.0.2.300", "--pod-subnet", "10.96.0.0/16")
	if _, err := os.Stat(dir); err == nil || !strings.Contains(stderr, "--endpoint: ") || !strings.Contains(stderr, "overlaps") {
		t.Errorf("the directory exists, or the error is: %s", stderr)
	}
}
