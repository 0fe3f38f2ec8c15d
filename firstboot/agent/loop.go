package agent

import (
	"context"
	"time"

	"imgbuild/firstboot/internal/diagnose"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/nodesync"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/sys/backoff"
)

// step moves the node one step nearer to Ready, or checks that it still is.
func (a *agent) step(ctx context.Context) error {
	a.watchdog.loop.beat()
	defer a.publishSnapshot()
	worker := !a.node.IsControlPlane()
	if a.board.TakeRepair() && worker {
		// All that has failed so far may have failed for that reason, and is sitting out its back-off.
		a.joiner.RetryNow()
		a.closeSession()
		if err := a.kubelet.Stop(ctx); err != nil {
			return err
		}
	}
	certified, err := kubelet.LoadIdentity(a.node.Root)
	switch {
	case err == nil && worker:
		return a.stepWorker(ctx, certified)
	case err == nil:
		return a.stepMember(ctx, certified)
	case worker:
		a.closeSession()
		return a.joiner.Seek(ctx, "has no credential yet", nil)
	}
	return err
}

// stepWorker keeps a worker away from a cluster that was bootstrapped anew in the place of its own.
func (a *agent) stepWorker(ctx context.Context, certified kubelet.Identity) error {
	var registered, ready bool
	if a.session != nil {
		registered, ready = a.session.Progress()
	}
	if !ready || a.session.IsMoving() {
		if moved, err := a.joiner.FollowEndpoint(ctx, certified, ready); moved || err != nil {
			a.closeSession()
			return err
		}
	}
	own, err := a.joiner.CheckFounding(ctx, certified, registered, ready)
	if err != nil {
		return err
	}
	if own {
		a.node.Report.Notice("sending the backup back", nil)
		certified.Access = certified.Access.InFounding(a.node.State.Founding)
		return a.stepMember(ctx, certified)
	}
	a.closeSession()
	if a.node.State.Revoked { // The other founding may not know that, so it is not asked for approval.
		a.node.Report.Set(status.Waiting, "%s is revoked, and stays away from another founding of its cluster", a.node.State.Name)
		return nil
	}
	a.node.Report.Notice("sending the backup back", a.backups.Return(ctx, certified, a.node.State.Founding))
	return a.joiner.Seek(ctx, "belongs to another founding than its API server, and keeps its pods running", &certified)
}

// stepMember is a step of a node that has a certificate of its own cluster.
func (a *agent) stepMember(ctx context.Context, certified kubelet.Identity) error {
	if err := a.openSession(certified); err != nil {
		return err
	}
	if a.node.State.Revoked {
		mayReturn, err := a.joiner.SeekReadmission(ctx, certified, a.session.CheckRevoked(ctx))
		if mayReturn {
			return a.setRevoked(ctx, false)
		}
		return err
	}
	a.joiner.ApplyStick(ctx)
	standing, err := a.session.Check(ctx)
	switch standing {
	case nodesync.Revoked:
		return a.setRevoked(ctx, true)
	case nodesync.Rejected:
		return a.joiner.Seek(ctx, "has a certificate that its cluster rejects, and needs a new credential", &certified)
	case nodesync.Registered:
		a.joiner.Finish(ctx)
		a.session.Sync(ctx)
	}
	return err
}

// setRevoked stores the fact, so that the kubelet stays off until the cluster takes the machine back.
func (a *agent) setRevoked(ctx context.Context, revoked bool) error {
	a.node.State.Revoked = revoked
	if err := a.node.Save(); err != nil {
		return err
	}
	a.closeSession()
	return a.kubelet.Stop(ctx)
}

func (a *agent) openSession(certified kubelet.Identity) (err error) {
	if a.session != nil && a.session.Uses(certified) {
		return nil
	}
	a.closeSession()
	parts := nodesync.Parts{
		Node: a.node, Host: a.host, Kubelet: a.kubelet, Network: a.network, Standby: &a.standby, Releases: a.releases, Board: &a.board,
		Settings: a.settings, Journal: &a.journal, Backups: &a.backups, Images: &a.images, Wake: a.wake,
	}
	if a.session, err = nodesync.Open(parts, certified); err != nil {
		return err
	}
	a.joiner.CertificateArrived()
	a.publishSnapshot() // The first request may take a minute.
	return nil
}

func (a *agent) closeSession() {
	if a.session != nil {
		a.session.Close()
		a.session = nil
	}
}

func (a *agent) publishSnapshot() {
	seeking := !a.node.IsControlPlane() && (a.session == nil || a.session.IsRejected())
	snapshot := a.joiner.Snapshot(seeking)
	if a.session != nil && !seeking {
		a.session.Describe(&snapshot)
	}
	a.board.Update(func(s *diagnose.Snapshot) { *s = snapshot })
}

// shortestPause keeps a Node that changes all the time from keeping the agent busy.
const shortestPause = 200 * time.Millisecond

// rest returns false if ctx ends before the next step is due.
func (a *agent) rest(ctx context.Context) bool {
	due := time.After(a.pause())
	backoff.Sleep(ctx, shortestPause)
	select {
	case <-ctx.Done():
	case <-due:
	case <-a.woken:
	}
	return ctx.Err() == nil
}

func (a *agent) wake() {
	select {
	case a.woken <- struct{}{}:
	default:
	}
}

// pause returns the time until the next step. Files and sticks are cheap to look at.
func (a *agent) pause() time.Duration {
	switch {
	case a.joiner.Attempting():
		return shortestPause
	case a.session == nil:
		return 500 * time.Millisecond
	}
	return a.session.Pause()
}
