// Package nodesync keeps a joined machine and its Node in step: labels, the cluster's settings,
// an operator's requests, upgrade orders and the status.
package nodesync

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	"imgbuild/firstboot/internal/diagnose"
	"imgbuild/firstboot/internal/identity"
	"imgbuild/firstboot/internal/join/trust"
	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/kubelet/manager"
	"imgbuild/firstboot/internal/nodesync/cni"
	"imgbuild/firstboot/internal/nodesync/hostconfig"
	"imgbuild/firstboot/internal/nodesync/journal"
	"imgbuild/firstboot/internal/nodesync/standby"
	"imgbuild/firstboot/internal/nodesync/transfer"
	"imgbuild/firstboot/internal/status"
	"imgbuild/firstboot/internal/upgrade"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/diagnosis"
)

const (
	// readyInterval is the time between two looks at a Node that is Ready.
	readyInterval = 10 * time.Second
	// reregisterTime is how long a kubelet gets to register before another is started.
	reregisterTime = 2 * time.Minute
)

// Host is what a Session needs of the machine other than files.
type Host interface {
	Run(ctx context.Context, program string, args ...string) (string, error)
	Restart(ctx context.Context, unit string) error
	PowerOff(ctx context.Context, keepPods bool) error
}

// Parts are what every Session works with.
type Parts struct {
	Node     *identity.Node
	Host     Host
	Kubelet  *manager.Manager
	Network  *cni.Network
	Standby  *standby.Keeper
	Releases *upgrade.Follower
	Board    *diagnose.Board
	Settings *hostconfig.Keeper
	Journal  *journal.Server
	Backups  *transfer.Backups
	Images   *transfer.Images
	// Wake has the next step come soon. Any goroutine may call it.
	Wake func()
}

// Session is the life of one kubelet certificate, with all that was learnt through it.
type Session struct {
	Parts
	certified kubelet.Identity
	client    *kubeapi.Client
	opened    time.Time

	// object is the Node as Check last read it.
	object                      *kubeapi.Node
	rejected, registered, ready bool
	// missingSince is when the kubelet last had the chance to register a Node that is absent.
	missingSince time.Time
	denied       denialTimer
	pods         podStopper
	// trouble is what the last look at the Node has shown.
	trouble diagnosis.Diagnosis

	dnsRead, swept bool
	// stopWatch is set while the Node is watched.
	stopWatch func()
	published
	// dealt is the report's part on the last order that was the node's turn.
	dealt verdict
}

// Standing is what a cluster makes of a node's certificate.
type Standing int

// The standings.
const (
	// Unknown needs no action: the status says what the node waits for.
	Unknown Standing = iota
	// Registered nodes have a Node, and Sync is next.
	Registered
	// Rejected workers need a new certificate.
	Rejected
	// Revoked workers must stop their kubelet.
	Revoked
)

// Open takes up a certificate: at boot, after a join, and after each rotation.
func Open(parts Parts, certified kubelet.Identity) (*Session, error) {
	parts.Node.State.CAPins = trust.Pins(certified.Access.CA)
	if err := parts.Node.SetName(certified.Name, true); err != nil {
		return nil, err
	}
	client, err := kubeapi.New(certified.Access)
	if err != nil {
		return nil, err
	}
	parts.Node.Report.Identify(certified.Name, certified.Access.Server)
	parts.Kubelet.ClearNotice()
	return &Session{Parts: parts, certified: certified, client: client, opened: time.Now()}, nil
}

// Close drops the connection to the API server.
func (s *Session) Close() {
	s.endWatch()
	s.client.Close()
}

// Uses reports whether the session is that of a certificate.
func (s *Session) Uses(certified kubelet.Identity) bool {
	return reflect.DeepEqual(certified, s.certified)
}

// Progress reports whether the Node has been seen, and whether it is Ready.
func (s *Session) Progress() (registered, ready bool) { return s.registered, s.ready }

// IsMoving reports whether the site is being renumbered.
func (s *Session) IsMoving() bool { return s.settings.NextEndpoint != "" }

// IsRejected reports whether the cluster has turned the certificate down.
func (s *Session) IsRejected() bool { return s.rejected }

// Pause returns the time until the next Check is due. The API server is shared with all other nodes.
func (s *Session) Pause() time.Duration {
	if _, upgrading := s.Releases.Report(); s.ready && !upgrading {
		return readyInterval
	}
	// A join takes moments, and one that does not slows down.
	return min(max(200*time.Millisecond, time.Since(s.opened)/8), 2*time.Second)
}

// Check runs the kubelet and reads the Node.
func (s *Session) Check(ctx context.Context) (Standing, error) {
	// Before any request: pods run, and the kubelet keeps trying, while the API is down.
	err := s.runKubelet(ctx)
	if err != nil {
		return Unknown, err
	}
	s.object, err = s.client.Node(ctx, s.certified.Name)
	s.ready = false
	s.rejected = s.denied.expired(err) || errors.Is(err, kubeapi.ErrRejected)
	switch worker := !s.Node.IsControlPlane(); {
	case worker && kubeapi.IsRevoked(err):
		return Revoked, nil
	case worker && s.rejected:
		return Rejected, nil
	case err != nil:
		s.reportNode(ctx, nil, err)
		return Unknown, nil
	case s.object == nil:
		return s.checkMissing(ctx)
	}
	s.registered, s.missingSince = true, time.Time{}
	return Registered, nil
}

// checkMissing is for a node whose certificate works, and which has no Node: it is new,
// it was deleted or revoked, or the cluster was restored to a time before it came.
func (s *Session) checkMissing(ctx context.Context) (Standing, error) {
	s.missingSince = cmp.Or(s.missingSince, time.Now())
	var refusal string
	var err error
	if s.Node.UnderController() {
		refusal, err = s.client.RegistrationRefusal(ctx, s.certified.Name)
	}
	// A stock cluster has no revocation, so an operator who deletes a Node gets time to switch it off.
	atOnce := s.registered && s.Node.UnderController()
	switch {
	case ctx.Err() != nil:
		return Unknown, ctx.Err()
	case strings.Contains(refusal, clusterstate.RevokedNodeReason) && !s.Node.IsControlPlane():
		return Revoked, nil
	case refusal != "":
		err = fmt.Errorf("the cluster refuses its Node: %s", refusal)
	case err == nil && (atOnce || time.Since(s.missingSince) > reregisterTime):
		// A kubelet registers once in its life, so the next step starts another.
		s.registered, s.missingSince = false, time.Now()
		s.Node.Report.Set(status.Joined, "%s has no Node, and registers again", s.certified.Name)
		return Unknown, s.Kubelet.Stop(ctx)
	}
	s.reportNode(ctx, nil, err)
	return Unknown, nil
}

// Sync follows a Check that has found the Node. What fails goes into the status.
func (s *Session) Sync(ctx context.Context) {
	node := s.object
	s.Node.Report.Notice("labels", s.syncLabels(ctx, node))
	s.exchangeRelease(ctx, node)
	s.followRequests(ctx, node)
	if s.Node.Sealed != nil {
		s.annotate(ctx, node, clusterstate.RecoveryCodeAnnotation, s.Node.Sealed.RecoveryCode)
	}
	err := s.followCluster(ctx, node)
	s.publishDiagnosis(ctx, node)
	s.reportNode(ctx, node, err)
	if err == nil && s.reportedThisBoot(node) {
		s.followSetup(ctx, node)
	}
}

func (s *Session) runKubelet(ctx context.Context) error {
	before := s.Kubelet.Address.Changes()
	err := s.Kubelet.Run(ctx, s.certified.Access.Server)
	if s.Kubelet.Address.Changes() != before {
		s.Close() // Its connection is from the old address.
	}
	return err
}

// exchangeRelease takes the controller's order from the Node, and puts the node's report there.
func (s *Session) exchangeRelease(ctx context.Context, node *kubeapi.Node) {
	s.Releases.Obey(node.Metadata.Annotations[clusterstate.OrderAnnotation])
	var err error
	if report, _ := s.Releases.Report(); report != "" && report != node.Metadata.Annotations[clusterstate.ReleaseAnnotation] {
		err = s.client.PatchNode(ctx, s.Node.State.Name, kubeapi.Metadata{Annotations: map[string]*string{clusterstate.ReleaseAnnotation: &report}})
	}
	s.Node.Report.NoticeUnlessDone(ctx, "annotation "+clusterstate.ReleaseAnnotation, err)
}
