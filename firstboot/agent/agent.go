// Package agent is imgbuild-firstboot: its command line, the wiring of its parts, and its loop.
// At every boot it prepares the node, has the kubelet join, and then keeps the Node in step.
//
// The agent works from what it observes, not from a record of steps done. The one
// question is whether the kubelet has a certificate, so a power cut at any point only
// means that some work is repeated.
package agent

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"

	"imgbuild/firstboot/internal/controlplane"
	"imgbuild/firstboot/internal/diagnose"
	"imgbuild/firstboot/internal/editsreader"
	"imgbuild/firstboot/internal/host/clock"
	"imgbuild/firstboot/internal/host/images"
	"imgbuild/firstboot/internal/identity"
	"imgbuild/firstboot/internal/join"
	"imgbuild/firstboot/internal/join/source"
	"imgbuild/firstboot/internal/join/trust"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/kubelet/manager"
	"imgbuild/firstboot/internal/kubelet/nodeip"
	"imgbuild/firstboot/internal/nodesync"
	"imgbuild/firstboot/internal/nodesync/cni"
	"imgbuild/firstboot/internal/nodesync/hostconfig"
	"imgbuild/firstboot/internal/nodesync/journal"
	"imgbuild/firstboot/internal/nodesync/standby"
	"imgbuild/firstboot/internal/nodesync/transfer"
	"imgbuild/firstboot/internal/prepare"
	"imgbuild/firstboot/internal/status"
	"imgbuild/firstboot/internal/upgrade"
	"imgbuild/firstboot/internal/upgrade/upgradenode"
	"imgbuild/internal/api/diagnosis"
	"imgbuild/internal/sys/backoff"
	"imgbuild/internal/sys/fileio"
)

// agent holds the parts. It calls them, and none calls it back.
type agent struct {
	host       host
	background sync.WaitGroup
	watchdog   watchdog
	board      diagnose.Board
	standby    standby.Keeper

	node      *identity.Node
	clock     *clock.Keeper
	leapGuard *clock.LeapGuard
	network   *cni.Network
	preparer  *prepare.Preparer
	kubelet   *manager.Manager
	joiner    *join.Joiner
	releases  *upgrade.Follower
	settings  *hostconfig.Keeper
	journal   journal.Server
	backups   transfer.Backups
	images    transfer.Images
	// woken cuts the pause before the next step short.
	woken chan struct{}
	// session is nil while the kubelet has no certificate.
	session *nodesync.Session
	// pods is nil on a worker.
	pods *staticPods
}

func newAgent(root string, host host, log io.Writer) *agent {
	node := &identity.Node{Root: root, Host: host, Report: status.NewReporter(root, log)}
	a := &agent{host: host, node: node, network: cni.NewNetwork(root)}
	a.preparer = &prepare.Preparer{Node: node, Run: host.Run, Background: &a.background}
	a.kubelet = &manager.Manager{Node: node, Host: host, Network: a.network, Address: &nodeip.Chooser{Node: node, Host: host}}
	a.joiner = &join.Joiner{Node: node, Host: host, Kubelet: a.kubelet, Board: &a.board}
	a.settings = &hostconfig.Keeper{Node: node, Run: host.Run, Lines: host}
	a.woken, a.journal.Root = make(chan struct{}, 1), root
	a.backups.Root, a.backups.Wake = root, a.wake
	a.images.Root, a.images.Wake, a.images.Run = root, a.wake, host.Run
	return a
}

// run returns only when ctx ends.
func (a *agent) run(ctx context.Context) {
	defer a.node.Report.Close()
	defer a.background.Wait()
	defer a.joiner.Close()
	defer a.closeSession()
	a.node.Report.Set(status.Starting, "preparing the node")
	a.background.Go(func() { a.network.Maintain(ctx) })
	a.background.Go(func() { a.watchdog.feed(ctx, a.node.Report, a.host.FeedWatchdog) })
	for _, stage := range []func(context.Context) error{a.startDiagnostics, a.identify, a.prepare, a.startControlPlane} {
		if !a.retry(ctx, stage) {
			return
		}
	}
	for a.retry(ctx, a.step) && a.rest(ctx) {
	}
}

// retry repeats a stage until it succeeds, or returns false when ctx ends.
func (a *agent) retry(ctx context.Context, stage func(context.Context) error) bool {
	delay := backoff.Default()
	for {
		err := stage(ctx)
		if ctx.Err() != nil || err == nil {
			a.board.SetFailure(diagnosis.Diagnosis{})
			return ctx.Err() == nil
		}
		state, code := status.Failed, diagnosis.Agent
		if errors.As(err, &nodeip.Missing{}) {
			state, code, delay.Max = status.Waiting, diagnosis.NoAddress, delay.First
		}
		a.node.Report.SetProblem(state, err)
		a.board.SetFailure(diagnosis.FromError(code, err, "see 'journalctl -u imgbuild-firstboot'"))
		if !delay.Wait(ctx) {
			return false
		}
	}
}

// startDiagnostics comes first, so that a later stage that keeps failing is explained too.
func (a *agent) startDiagnostics(ctx context.Context) error {
	node := a.node
	if err := node.LoadImage(); err != nil {
		return err
	}
	// The clock is set before anything looks at a certificate.
	a.clock = &clock.Keeper{Root: node.Root, System: a.host, Built: node.Image.Created, Say: func(line string) { node.Report.Say("Clock: " + line) }}
	node.Report.Notice(clock.Subject, a.clock.Start(controlplane.LastRan(node.Root)))
	a.leapGuard = &clock.LeapGuard{Clock: a.clock, Report: node.Report}
	// Until the state has been read, these tell another cluster's stick.
	pins := slices.Concat(node.Config.Join.CAPins, trust.Pins([]byte(fileio.Text(node.Root, kubelet.CAPath))))
	a.board.Update(func(s *diagnose.Snapshot) { s.Pins = pins })
	checker := &diagnose.Checker{Node: node, Host: a.host, Board: &a.board, Clock: a.clock}
	reports := &diagnose.Reports{Node: node, Host: a.host, Board: &a.board}
	for _, work := range []func(context.Context){checker.Run, reports.ShowOnScreen, reports.WriteToSticks} {
		a.background.Go(func() { work(ctx) })
	}
	return nil
}

func (a *agent) identify(ctx context.Context) error {
	a.kubelet.Load()
	if err := a.node.LoadState(); err != nil {
		return err
	}
	a.board.Update(func(s *diagnose.Snapshot) { s.Pins = a.joiner.Policy().Pins })
	if err := a.node.ClaimDisk(ctx); err != nil {
		return err
	}
	a.node.Report.Notice("stored node settings", a.settings.Start(ctx))
	return a.node.TakeName()
}

// prepare brings /var in step with the OS, while the sources of credentials are being watched.
func (a *agent) prepare(ctx context.Context) error {
	node := a.node
	_, err := kubelet.LoadIdentity(node.Root)
	a.joiner.Watch(ctx, err != nil && !node.IsControlPlane())
	a.preparer.Start(ctx)
	if !node.State.NameFixed {
		// A stick that is already plugged in may name the node, whoever brings the credential,
		// and its own credential goes before the fleet key.
		a.joiner.AwaitFirstScan(ctx)
	}

	// Upgrades start before a control plane is up, so that a stick can repair one that never is.
	a.releases = &upgrade.Follower{
		Machine: upgradable(node, a.host, func(line string) { node.Report.Say("Upgrade: " + line) }),
		Notice:  node.Report.Notice,
		Sticks:  source.NewVisitor(source.Options{Root: node.Root, Run: a.host.Run}, "releases").Visit,
		Tidy:    func(ctx context.Context) error { return images.Prune(ctx, a.host.Run, node.Image.Containers) },
	}
	if node.IsControlPlane() {
		a.pods = &staticPods{root: node.Root, os: node.Image}
		a.releases.Migrated = a.pods.migrated.Load
		reader := editsreader.Reader{Root: node.Root, Say: func(line string) { node.Report.Say("Stick: " + line) },
			Sticks: source.NewVisitor(source.Options{Root: node.Root, Run: a.host.Run}, "edits").Visit}
		a.background.Go(func() { reader.Run(ctx) })
	}
	a.background.Go(func() { a.releases.Run(ctx) })
	return nil
}

func upgradable(node *identity.Node, host host, say func(string)) *upgrade.Machine {
	return &upgrade.Machine{Root: node.Root, Image: node.Image, Keys: node.Config.ReleaseKeys, Sealed: node.Sealed, Host: host, Say: say,
		Node: upgradenode.Node{Root: node.Root, Image: node.Image, Host: host}}
}
