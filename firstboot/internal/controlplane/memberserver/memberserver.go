// Package memberserver serves the protocol of package memberapi.
package memberserver

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/net/netutil"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/text/problem"
)

const (
	maxConnections = 64
	maxOrderSize   = 4 << 20
	// maxSnapshotSize is above the largest database that etcd advises.
	maxSnapshotSize = 10 << 30

	headerTimeout   = 10 * time.Second
	orderTimeout    = 5 * time.Minute
	snapshotTimeout = time.Hour
)

// Backend is the control plane behind the port. Its errors are sentences for the operator.
type Backend struct {
	// Name may change until the machine has found its row.
	Name         func() string
	Status       func(context.Context) memberapi.Status
	Spec         func() ([]byte, error)
	Revocations  func() (clusterstate.Revocations, error)
	Found        func(context.Context) error
	RemoveMember func(context.Context, memberapi.Removal) error
	Snapshot     func(context.Context, io.Writer) error
	Stage        func(context.Context, io.Reader) error
	Stop         func(context.Context) error
	Restore      func(context.Context, memberapi.Restore) error

	TakeFirstSpec  func(ctx context.Context, encoded []byte) error
	AddRevocations func(context.Context, clusterstate.Revocations) error
	Keys           KeyBackend
	Files          Files
	// CheckNotRevoked is asked at each request of a person or a node.
	CheckNotRevoked func(*x509.Certificate) error
}

// Serve answers on listener until ctx ends.
func Serve(ctx context.Context, listener net.Listener, authority *clustertls.Authority, backend Backend) error {
	server := &http.Server{
		Handler: routes(backend), MaxHeaderBytes: 16 << 10,
		ReadHeaderTimeout: headerTimeout, IdleTimeout: headerTimeout, ReadTimeout: orderTimeout, WriteTimeout: orderTimeout,
		BaseContext: func(net.Listener) context.Context { return ctx },
		ErrorLog:    log.New(io.Discard, "", 0), // A port scan must not fill the journal.
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	err := server.Serve(tls.NewListener(netutil.LimitListener(listener, maxConnections), tlsConfig(authority, backend.Name)))
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

func tlsConfig(authority *clustertls.Authority, name func() string) *tls.Config {
	clients := clustertls.Pool(authority.Trusted()...)
	var mutex sync.Mutex
	var own *tls.Certificate
	return &tls.Config{
		MinVersion: tls.VersionTLS13, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: clients,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			mutex.Lock()
			defer mutex.Unlock()
			if name := name(); own == nil || own.Leaf.Subject.CommonName != name {
				issued, err := authority.Issue(name, clustertls.ControlPlanes)
				if err != nil {
					return nil, err
				}
				own = &issued
			}
			return own, nil
		},
	}
}

// checkCaller shuts out revoked callers. Kubelets, whose certificates are from the same CA, get only files.
func (b Backend) checkCaller(certificate *x509.Certificate, route string) error {
	groups := certificate.Subject.Organization
	switch {
	case slices.Contains(groups, clustertls.ControlPlanes):
		return nil
	case slices.Contains(groups, clustertls.Admins), slices.Contains(groups, clustertls.Masters):
		return b.CheckNotRevoked(certificate)
	case slices.Contains(groups, clusterstate.Viewers) && route == memberapi.RouteStatus, slices.Contains(groups, nodesGroup) && slices.Contains(fileRoutes, route):
		return b.CheckNotRevoked(certificate)
	case slices.Contains(groups, clusterstate.Viewers):
		return problem.New("this needs the role admin", "ask an admin to run the command")
	}
	return problem.New("only control planes and cluster admins may use this port", "use the cluster directory's credential")
}

func routes(b Backend) http.Handler {
	mux := http.NewServeMux()
	handle := func(route string, timeout time.Duration, work func(context.Context, *answer, *http.Request) error) {
		mux.HandleFunc(route, func(w http.ResponseWriter, r *http.Request) {
			if err := b.checkCaller(r.TLS.PeerCertificates[0], route); err != nil {
				http.Error(w, err.Error(), http.StatusForbidden)
				return
			}
			ctx, cancel := context.WithTimeout(r.Context(), timeout)
			defer cancel()
			connection, deadline := http.NewResponseController(w), time.Now().Add(timeout+headerTimeout)
			_, _ = connection.SetReadDeadline(deadline), connection.SetWriteDeadline(deadline) // HTTP/1 supports both.
			out := &answer{ResponseWriter: w}
			if err := work(ctx, out, r); err != nil && out.begun {
				panic(http.ErrAbortHandler) // The client must not take a part for the whole.
			} else if err != nil {
				http.Error(w, err.Error(), http.StatusConflict)
			}
		})
	}
	handle(memberapi.RouteStatus, headerTimeout, func(ctx context.Context, w *answer, _ *http.Request) error {
		return json.NewEncoder(w).Encode(b.Status(ctx))
	})
	handle(memberapi.RouteSpec, headerTimeout, func(_ context.Context, w *answer, _ *http.Request) error {
		spec, err := b.Spec()
		if err == nil {
			_, err = w.Write(spec)
		}
		return err
	})
	handle(memberapi.RouteRevocations, headerTimeout, func(_ context.Context, w *answer, _ *http.Request) error {
		revocations, err := b.Revocations()
		if err == nil {
			_, err = io.WriteString(w, clusterstate.Encode(revocations))
		}
		return err
	})
	handle(memberapi.RouteSnapshot, snapshotTimeout, func(ctx context.Context, w *answer, _ *http.Request) error { return b.Snapshot(ctx, w) })
	handle(memberapi.RouteStageSnapshot, snapshotTimeout, func(ctx context.Context, w *answer, r *http.Request) error {
		if r.ContentLength > maxSnapshotSize {
			return problem.Errorf("a snapshot may take up to %d GiB", maxSnapshotSize>>30).WithRemedy("check that the file is one")
		}
		return b.Stage(ctx, http.MaxBytesReader(w, r.Body, maxSnapshotSize))
	})
	handle(memberapi.RouteFound, orderTimeout, order(func(ctx context.Context, _ struct{}) error { return b.Found(ctx) }))
	handle(memberapi.RouteStop, orderTimeout, order(func(ctx context.Context, _ struct{}) error { return b.Stop(ctx) }))
	handle(memberapi.RouteFirstSpec, orderTimeout, order(b.TakeFirstSpec))
	handle(memberapi.RouteAddRevocations, orderTimeout, order(b.AddRevocations))
	handle(memberapi.RouteRemoveMember, orderTimeout, order(b.RemoveMember))
	handle(memberapi.RouteRestore, orderTimeout, order(b.Restore))
	for route, work := range b.Files.routes() {
		handle(route, snapshotTimeout, work)
	}
	for route, work := range b.Keys.routes() {
		handle(route, orderTimeout, forKeyHolders(work))
	}
	return mux
}

func order[T any](obey func(context.Context, T) error) func(context.Context, *answer, *http.Request) error {
	return func(ctx context.Context, w *answer, r *http.Request) error {
		var value T
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxOrderSize)).Decode(&value); err != nil {
			return problem.Errorf("the order is not JSON of up to %d MiB (%w)", maxOrderSize>>20, err).
				WithRemedy("use the imgbuild release that built this machine")
		}
		return obey(ctx, value)
	}
}

// answer knows whether it is too late for a status.
type answer struct {
	http.ResponseWriter
	begun bool
}

func (a *answer) Write(data []byte) (int, error) {
	a.begun = true
	return a.ResponseWriter.Write(data)
}
