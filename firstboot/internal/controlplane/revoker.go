package controlplane

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"imgbuild/firstboot/internal/controlplane/authorization"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/revocationfile"
	"imgbuild/internal/sys/backoff"
)

// peerPullInterval is the time between two requests for the revocations of the other control planes.
const peerPullInterval = 15 * time.Second

// revoker puts revocations in force on this machine. It runs beside the loop, so it also
// works while that waits, and while the API is down.
type revoker struct {
	enforcer *authorization.Enforcer
	*store
	peers memberPortClient
}

func newRevoker(s *store, sys system) revoker {
	port := s.spec.port
	disconnect := func(ctx context.Context) error { return authorization.Disconnect(ctx, port) }
	enforcer := &authorization.Enforcer{Root: s.root, Denies: sys.api.Denies, Disconnect: disconnect}
	return revoker{enforcer: enforcer, store: s, peers: sys.memberPort}
}

// start has the revoker work in the background until ctx ends.
func (r revoker) start(ctx context.Context) {
	go r.enforcer.Run(ctx, func(err error) { r.report.Notice("revocations", err) })
	go r.pullFromPeers(ctx)
	go func() {
		// Revoked credentials are denied without the webhook too, so its failure stops nothing.
		listener, err := net.Listen("tcp", authorization.WebhookAddress)
		if err == nil {
			err = authorization.ServeWebhook(ctx, listener, r.root)
		}
		r.report.Notice("authorization webhook", err)
	}()
}

// pullFromPeers is for a machine that was off, or whose image is older than a revocation. Its
// controller would bring the revocations only after its API server has started.
func (r revoker) pullFromPeers(ctx context.Context) {
	for {
		now := r.observe()
		hosts := now.listedHosts()
		if now.record.Step == stepWaiting {
			hosts = now.allHosts()
		}
		for _, host := range hosts {
			asking, cancel := context.WithTimeout(ctx, surveyTimeout)
			theirs, err := r.peers.Revocations(asking, host)
			cancel()
			if err == nil && !theirs.IsEmpty() {
				_, err = revocationfile.Add(r.path(clusterstate.RevocationsPath), theirs)
				r.report.Notice("revocations of other control planes", err)
			}
		}
		if !backoff.Sleep(ctx, peerPullInterval) {
			return
		}
	}
}

// add returns once the revocations are in force.
func (r revoker) add(ctx context.Context, more clusterstate.Revocations) error {
	if _, err := revocationfile.Add(r.path(clusterstate.RevocationsPath), more); err != nil {
		return err
	}
	return r.enforcer.Sync(ctx)
}

// checkNotRevoked also fails if the revocations cannot be read.
func (r revoker) checkNotRevoked(certificate *x509.Certificate) error {
	ledger, err := revocationfile.ReadAll(r.root)
	if err != nil {
		return fmt.Errorf("cannot tell whether this certificate is revoked: %w", err)
	}
	if ledger.HoldsCertificate(clusterstate.Fingerprint(certificate)) {
		return errors.New(clusterstate.RevokedCertificateReason)
	}
	if name, isNode := strings.CutPrefix(certificate.Subject.CommonName, kubelet.UserPrefix); isNode && ledger.Holds(clusterstate.Subject{Node: name}) {
		return errors.New(clusterstate.RevokedNodeReason)
	}
	if ledger.HoldsUser(certificate.Subject.Organization...) {
		return errors.New(clusterstate.RevokedUserReason)
	}
	return nil
}
