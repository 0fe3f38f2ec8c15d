package memberserver

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"imgbuild/internal/api/clusterkeys"
	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/api/memberapi"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newAuthority(t *testing.T) *clustertls.Authority {
	dir, key := t.TempDir(), must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	ca := must(cert.NewSelfSignedCACert(cert.Config{CommonName: "kubernetes"}, key))
	if err := errors.Join(os.WriteFile(filepath.Join(dir, "ca.crt"), must(cert.EncodeCertificates(ca)), 0o600),
		os.WriteFile(filepath.Join(dir, "ca.key"), must(keyutil.MarshalPrivateKeyToPEM(key)), 0o600)); err != nil {
		t.Fatal(err)
	}
	return must(clustertls.LoadAuthority(dir))
}

func TestMemberPort(t *testing.T) {
	authority, listener := newAuthority(t), must(net.Listen("tcp", "127.0.0.1:0"))
	revoked := must(authority.Issue("admin", clustertls.Admins))
	go func() {
		_ = Serve(t.Context(), listener, authority, Backend{
			CheckNotRevoked: func(certificate *x509.Certificate) error {
				if certificate.Equal(revoked.Leaf) {
					return errors.New("it is revoked")
				}
				return nil
			},
			Keys:    KeyBackend{Keyring: clusterkeys.NewKeyring},
			Name:    func() string { return "cp1" },
			Status:  func(context.Context) memberapi.Status { return memberapi.Status{Name: "cp1"} },
			Restore: func(_ context.Context, r memberapi.Restore) error { return errors.New("not from " + r.From) },
			Snapshot: func(_ context.Context, out io.Writer) error {
				must(out.Write(make([]byte, 1<<16)))
				return errors.New("etcd has gone")
			},
		})
	}()
	call := func(own tls.Certificate, route, body string) string {
		config := clustertls.ClientConfig([]string{joinfile.Pin(authority.Certificate())})
		config.Certificates = []tls.Certificate{own}
		method, path, _ := strings.Cut(route, " ")
		client := http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
		response, err := client.Do(must(http.NewRequest(method, "https://"+listener.Addr().String()+path, strings.NewReader(body))))
		if err != nil {
			return "no answer"
		}
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		if err != nil {
			return "broken off"
		}
		return response.TLS.PeerCertificates[0].Subject.CommonName + " " + response.Status + " " + string(text)
	}

	admin := must(authority.Issue("admin", clustertls.Admins))
	peer := must(authority.Issue("cp2", clustertls.ControlPlanes))
	for name, test := range map[string]struct {
		own               tls.Certificate
		route, body, want string
	}{
		"an admin":               {admin, memberapi.RouteStatus, "", `cp1 200 OK {"name":"cp1"`},
		"a peer":                 {peer, memberapi.RouteStatus, "", "200 OK"},
		"a kubelet":              {must(authority.Issue("system:node:w1", "system:nodes")), memberapi.RouteSnapshot, "", "403 Forbidden"},
		"an admin asks for keys": {admin, memberapi.RouteKeyring, "", "only a holder of the CA key"},
		"a peer asks for keys":   {peer, memberapi.RouteKeyring, "", "SECRETBOX PRIVATE KEY"},
		"CAs without their keys": {peer, memberapi.RouteSetAuthorities, `{}`, "ca.key or ca.crt is damaged"},
		"an admin sends CAs":     {admin, memberapi.RouteSetAuthorities, `{}`, "only a holder of the CA key"},
		"keys that are damaged":  {peer, memberapi.RouteSetKeyring, `"AAAA"`, "not a list of encryption keys"},
		"a revoked admin reads":  {revoked, memberapi.RouteSnapshot, "", "403 Forbidden it is revoked"},
		"a revoked admin orders": {revoked, memberapi.RouteRestore, `{"from":"cp9"}`, "403 Forbidden it is revoked"},
		"another cluster":        {must(newAuthority(t).Issue("admin", clustertls.Admins)), memberapi.RouteStatus, "", "no answer"},
		"no certificate":         {tls.Certificate{}, memberapi.RouteStatus, "", "no answer"},
		"a refusal":              {admin, memberapi.RouteRestore, `{"from":"cp9"}`, "409 Conflict not from cp9"},
		"an order that is torn":  {admin, memberapi.RouteRestore, `{"from":`, "is not JSON"},
		"a snapshot that fails":  {admin, memberapi.RouteSnapshot, "", "broken off"},
	} {
		if got := call(test.own, test.route, test.body); !strings.Contains(got, test.want) {
			t.Errorf("%s: got %.200q, want %q", name, got, test.want)
		}
	}
}
