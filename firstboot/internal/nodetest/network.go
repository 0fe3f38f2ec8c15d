package nodetest

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/test/bufconn"

	"imgbuild/internal/sys/dial"
)

// The network is in memory, so that a test's clock can leap while everything waits on it.
// No address is used twice, and so all tests can share it.
var (
	listeners sync.Map
	hosts     atomic.Uint32
)

// Simulate runs a test in parallel and on a fake clock, which starts after the date of every test image.
func Simulate(t *testing.T, test func(*testing.T)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)))
		test(t)
	})
}

// Context returns the test's context, with the network in it.
func Context(t testing.TB) context.Context {
	return dial.WithNetwork(t.Context(), func(ctx context.Context, network, address string) (net.Conn, error) {
		if listener, found := listeners.Load(address); found && network == "tcp" {
			return listener.(*bufconn.Listener).DialContext(ctx)
		}
		return nil, &net.OpError{Op: "dial", Net: network, Err: syscall.ECONNREFUSED}
	})
}

// NewHost returns an address that nothing has yet.
func NewHost() string {
	number := hosts.Add(1)
	return netip.AddrFrom4([4]byte{127, 1, byte(number >> 8), byte(number)}).String()
}

// Serve answers at HOST:PORT until the test ends. Without a TLS config it speaks plain HTTP.
func Serve(t testing.TB, address string, config *tls.Config, handler http.HandlerFunc) {
	buffered := bufconn.Listen(64 << 10)
	listeners.Store(address, buffered)
	var listener net.Listener = pipeListener{buffered}
	if config != nil {
		listener = tls.NewListener(listener, config)
	}
	server := &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() {
		listeners.Delete(address)
		_ = server.Close()
	})
}

// pipeListener gives the server one end of a net.Pipe. net/http sets and clears a deadline after each
// request, and bufconn may act on that deadline after it was cleared, which breaks the connection.
type pipeListener struct{ net.Listener }

func (l pipeListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	server, relay := net.Pipe()
	go func() { _, _ = io.Copy(conn, relay); _ = conn.Close() }()
	go func() { _, _ = io.Copy(relay, conn); _ = relay.Close() }()
	return server, nil
}
