package enrolserver

import (
	"bufio"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"imgbuild/controller/internal/admission"
	"imgbuild/controller/internal/audit"
	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/api/enrol"
	"imgbuild/internal/api/joinfile"
	"imgbuild/pkg/nodeconfig"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newAuthority(t *testing.T) *clustertls.Authority {
	_, key, _ := ed25519.GenerateKey(nil)
	ca, err := cert.NewSelfSignedCACert(cert.Config{CommonName: "test"}, key)
	must(t, err)
	text, err := cert.EncodeCertificates(ca)
	dir := t.TempDir()
	must(t, errors.Join(err, cert.WriteCert(filepath.Join(dir, "ca.crt"), text), keyutil.WriteKey(filepath.Join(dir, "ca.key"), enrol.EncodeKey(key))))
	authority, err := clustertls.LoadAuthority(dir)
	must(t, err)
	return authority
}

// start serves on loopback, and returns a client that has no device key yet.
func start(t *testing.T, decide func(context.Context, admission.Claim) (result, error), adjust func(*http.Server)) enrol.Client {
	authority := newAuthority(t)
	certificate, err := authority.Issue("test", clustertls.ControlPlanes)
	must(t, err)
	server := newServer(certificate, make([]byte, 32), decide, audit.New(slog.New(slog.DiscardHandler)))
	adjust(server)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	go func() { _ = server.ServeTLS(listener, "", "") }()
	t.Cleanup(func() { _ = server.Close() })
	return enrol.Client{Address: listener.Addr().String(), Pins: []string{joinfile.Pin(authority.Certificate())}}
}

func ask(t *testing.T, client enrol.Client) (enrol.Answer, error) {
	_, client.Device, _ = ed25519.GenerateKey(nil)
	return client.Enrol(t.Context(), enrol.Facts{Name: "box", Role: nodeconfig.Worker})
}

func admitAll(context.Context, admission.Claim) (result, error) {
	return result{answer: enrol.Answer{Outcome: enrol.Admitted}}, nil
}

func TestAConnectionTakesOneRequest(t *testing.T) {
	client := start(t, admitAll, func(*http.Server) {})
	config := clustertls.ClientConfig(client.Pins)
	config.NextProtos = []string{"h2", "http/1.1"}
	connection, err := tls.Dial("tcp", client.Address, config)
	must(t, err)
	defer connection.Close()
	_, err = io.WriteString(connection, strings.Repeat("GET / HTTP/1.1\r\nHost: x\r\n\r\n", 2))
	must(t, err)
	replies := bufio.NewReader(connection)
	response, err := http.ReadResponse(replies, nil)
	must(t, err)
	_, err = io.Copy(io.Discard, response.Body)
	must(t, errors.Join(err, response.Body.Close()))
	if rest, _ := io.ReadAll(replies); response.StatusCode != http.StatusNotFound || len(rest) > 0 {
		t.Errorf("the status is %d, and then came %q", response.StatusCode, rest)
	}
}

func TestBusyPastTheConcurrencyLimit(t *testing.T) {
	entered, release := make(chan struct{}), make(chan struct{})
	client := start(t, func(context.Context, admission.Claim) (result, error) {
		entered <- struct{}{}
		<-release
		return result{}, errors.New("etcd is down")
	}, func(*http.Server) {})
	var stuck sync.WaitGroup
	for range maxDecisions {
		stuck.Go(func() {
			if answer, err := ask(t, client); answer.Outcome != enrol.Busy || !strings.Contains(answer.Reason, "cluster's API") {
				t.Errorf("without the API the answer is %+v, %v", answer, err)
			}
		})
		<-entered
	}
	if answer, err := ask(t, client); answer.Outcome != enrol.Busy || !strings.Contains(answer.Reason, "other machines") {
		t.Errorf("one more gets %+v, %v", answer, err)
	}
	close(release)
	stuck.Wait()
}

func TestOneAddressCannotUseUpTheRate(t *testing.T) {
	h := handler{admitAll, audit.New(slog.New(slog.DiscardHandler)), newLimits(), nil}
	// Time earns nothing back here.
	h.limits.overall, h.limits.byAddress.each = rate.NewLimiter(0, overallBurst), 0
	served := func(from string) (count int) {
		request := httptest.NewRequest(http.MethodGet, "/", nil)
		for range overallBurst {
			if h.answer(request, addressOf(from)).answer.Outcome != enrol.Busy {
				count++
			}
		}
		return count
	}
	if a, b, c := served("192.0.2.1:1"), served("192.0.2.2:1"), served("192.0.2.3:1"); a != addressBurst || b != addressBurst || c != 0 {
		t.Errorf("three floods got %d, %d and %d answers", a, b, c)
	}
}

// endsWithoutAnswer reports whether the server closes a connection on which nothing is sent.
func endsWithoutAnswer(t *testing.T, connection net.Conn) bool {
	must(t, connection.SetDeadline(time.Now().Add(time.Minute)))
	_, err := connection.Read(make([]byte, 1))
	return err != nil && !errors.Is(err, os.ErrDeadlineExceeded)
}

func dial(t *testing.T, address string) net.Conn {
	connection, err := net.Dial("tcp", address)
	must(t, err)
	t.Cleanup(func() { _ = connection.Close() })
	return connection
}

func TestASilentClientIsDropped(t *testing.T) {
	client := start(t, admitAll, func(server *http.Server) { server.ReadTimeout /= 100 })
	if !endsWithoutAnswer(t, dial(t, client.Address)) {
		t.Error("the connection stays open")
	}
}

func TestConnectionsPastTheLimitAreClosed(t *testing.T) {
	closed := make(chan struct{}, 2*maxAddressConnections)
	client := start(t, admitAll, func(server *http.Server) {
		track := server.ConnState
		server.ReadTimeout, server.WriteTimeout = time.Hour, time.Hour
		server.ConnState = func(connection net.Conn, state http.ConnState) {
			track(connection, state)
			if state == http.StateClosed {
				closed <- struct{}{}
			}
		}
	})
	var last net.Conn
	for range maxAddressConnections {
		last = dial(t, client.Address)
	}
	if !endsWithoutAnswer(t, dial(t, client.Address)) {
		t.Fatal("one more stays open")
	}
	must(t, last.Close())
	for range 2 {
		<-closed
	}
	if answer, err := ask(t, client); answer.Outcome != enrol.Admitted {
		t.Errorf("with a place free, the answer is %+v, %v", answer, err)
	}
}
