//go:build integration

package testnet

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"

	"k8s.io/client-go/util/cert"

	"imgbuild/internal/testutil/testneed"
)

// DialContext connects from inside the namespace to an IP:PORT.
func (ns *Namespace) DialContext(ctx context.Context, network, address string) (conn net.Conn, err error) {
	// A name would be looked up by another goroutine, which is outside.
	if _, err := netip.ParseAddrPort(address); err != nil {
		return nil, fmt.Errorf("a test LAN has no DNS: %w", err)
	}
	err = ns.Do(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Listen listens on a free TCP port of Host until the test ends.
func (n *Net) Listen(t testing.TB) (listener net.Listener) {
	t.Helper()
	testneed.Must(t, n.Do(func() (err error) {
		listener, err = net.Listen("tcp", Host+":0")
		return err
	}))
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// Serve serves HTTP to the LAN until the test ends, and returns the base URL.
func (n *Net) Serve(t testing.TB, handler http.Handler) (url string) {
	t.Helper()
	server := n.newServer(t, handler)
	server.Start()
	return server.URL
}

// ServeTLS is Serve for HTTPS. It also returns the PEM of the server's private CA.
func (n *Net) ServeTLS(t testing.TB, handler http.Handler) (url string, ca []byte) {
	t.Helper()
	chain, key, err := cert.GenerateSelfSignedCertKey(Host, nil, nil)
	testneed.Must(t, err)
	pair, err := tls.X509KeyPair(chain, key)
	testneed.Must(t, err)
	server := n.newServer(t, handler)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
	server.StartTLS()
	return server.URL, pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: pair.Certificate[1]})
}

func (n *Net) newServer(t testing.TB, handler http.Handler) *httptest.Server {
	t.Helper()
	server := &httptest.Server{Listener: n.Listen(t), Config: &http.Server{Handler: handler}}
	t.Cleanup(server.Close)
	return server
}
