package netcheck

import (
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/internal/api/diagnosis"
	"imgbuild/internal/testutil/testneed"
)

func TestTimeIsTakenOnlyFromTheRightServer(t *testing.T) {
	cluster, other := nodetest.NewCluster(t), nodetest.NewCluster(t)
	ca := []byte(cluster.PEM)
	// It shows the right CA, which is public, and has a certificate of its own.
	other.With(func(d *nodetest.Data) { d.PublishedCA = cluster.PEM })
	// The check looks at real sockets.
	serve := func(of *nodetest.Cluster, handler http.HandlerFunc) string {
		server := httptest.NewUnstartedServer(handler)
		text := []byte(of.Issue("kube-apiserver"))
		pair, err := tls.X509KeyPair(text, text)
		testneed.Must(t, err)
		server.TLS, server.Config.ErrorLog = &tls.Config{Certificates: []tls.Certificate{pair}}, log.New(io.Discard, "", 0)
		server.StartTLS()
		t.Cleanup(server.Close)
		return server.URL
	}
	cluster.URL, other.URL = serve(cluster, cluster.ServeHTTP), serve(other, other.ServeHTTP)
	dated := func(ahead time.Duration) string {
		return serve(cluster, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Date", time.Now().Add(ahead).UTC().Format(http.TimeFormat))
			w.WriteHeader(http.StatusUnauthorized)
		})
	}
	plain := httptest.NewServer(http.NotFoundHandler())
	defer plain.Close()
	mute := httptest.NewTLSServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer mute.Close()
	for name, c := range map[string]struct {
		target Target
		want   diagnosis.Code
		ahead  time.Duration
	}{
		"by its CA":              {target: Target{Server: cluster.URL, CA: ca}},
		"by its pin":             {target: Target{Server: cluster.URL, Pins: []string{cluster.Pin}}},
		"with another time":      {target: Target{Server: dated(20 * time.Hour), CA: ca}, ahead: -20 * time.Hour},
		"another CA":             {target: Target{Server: other.URL, CA: ca}, want: diagnosis.WrongCA},
		"another pin":            {target: Target{Server: cluster.URL, Pins: []string{other.Pin}}, want: diagnosis.WrongCA},
		"no pin":                 {target: Target{Server: cluster.URL}, want: diagnosis.WrongCA},
		"a borrowed CA":          {target: Target{Server: other.URL, Pins: []string{cluster.Pin}}, want: diagnosis.WrongCA},
		"another name":           {target: Target{Server: cluster.URL, ServerName: "api.example", CA: ca}, want: diagnosis.ServerCertificate},
		"expired by its own say": {target: Target{Server: dated(48 * time.Hour), CA: ca}, want: diagnosis.ServerCertificate},
		"no answer after TLS":    {target: Target{Server: mute.URL, CA: ca}, want: diagnosis.ControlPlane},
		"no TLS":                 {target: Target{Server: strings.Replace(plain.URL, "http", "https", 1), CA: ca}, want: diagnosis.TLS},
	} {
		got := Walk(t.Context(), c.target)
		if got.Broken.Code != c.want || got.Proven != (c.want == "") || (got.Ahead-c.ahead).Abs() > 10*time.Minute {
			t.Errorf("%s: got %+v", name, got)
		}
	}
	cluster.With(func(d *nodetest.Data) {
		if len(d.SeenTokens) > 0 {
			t.Error("a credential was sent")
		}
	})
}
