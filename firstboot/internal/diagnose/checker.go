package diagnose

import (
	"cmp"
	"context"
	"net/netip"
	"reflect"
	"time"

	"imgbuild/firstboot/internal/diagnose/netcheck"
	"imgbuild/firstboot/internal/host/clock"
	"imgbuild/firstboot/internal/host/disk"
	"imgbuild/firstboot/internal/host/hardware"
	"imgbuild/firstboot/internal/host/systemd"
	"imgbuild/firstboot/internal/identity"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/diagnosis"
	"imgbuild/internal/sys/backoff"
)

const (
	// gracePeriod lets a link come up and a lease arrive before anything counts as broken.
	gracePeriod = 10 * time.Second
	// readyInterval is the time between two checks of a node that is Ready.
	readyInterval = 10 * time.Minute
)

// Host is what diagnostics read of a machine, and repair on it.
type Host interface {
	Now() time.Time
	CheckNetwork(ctx context.Context, target netcheck.Target) netcheck.Result
	LimitMTU(peer netip.Addr, mtu int) (changed bool, err error)
	OwnAddresses() []netip.Addr
	ActiveState(ctx context.Context, unit string) (string, error)
	Restarts(ctx context.Context, unit string) (uint32, error)
	Run(ctx context.Context, program string, args ...string) (string, error)
}

// Checker looks for the first fault on the way from the disk to a Ready Node.
type Checker struct {
	Node  *identity.Node
	Host  Host
	Board *Board
	Clock *clock.Keeper

	// provenAt is when the control plane first told a time that this machine's is far from.
	provenAt time.Time
}

// Run checks often while the node is not Ready, and now and then while it is.
func (c *Checker) Run(ctx context.Context) {
	var (
		seen           Snapshot
		wasReady       bool
		delay          backoff.Backoff
		due, wallClock time.Time
	)
	changed, readinessChanged, lastRound := time.Now(), time.Now(), time.Now()
	for ; ctx.Err() == nil; backoff.Sleep(ctx, time.Second) {
		now, current := c.Board.read(), c.Node.Report.Current()
		ready := current.State == status.Ready
		clockStepped := (c.Host.Now().Sub(wallClock) - time.Since(lastRound)).Abs() > time.Minute
		wallClock, lastRound = c.Host.Now(), time.Now()
		if ready != wasReady {
			readinessChanged = time.Now()
		}
		if ready != wasReady || clockStepped || !reflect.DeepEqual(now, seen) {
			seen, wasReady, changed, due = now, ready, time.Now(), time.Time{}
			delay = backoff.Backoff{First: 4 * time.Second, Max: 15 * time.Second}
		}
		// A full disk is behind most other faults, and is one on a node that is still Ready too.
		full := disk.Check(c.Node.Root)
		if full.Found() || current.Diagnosis.Code == diagnosis.DiskFull {
			c.announce(full)
		}
		if time.Now().Before(due) {
			continue
		}
		c.Node.Report.Notice("firmware", hardware.CheckFirmware(c.Node.Root, hardware.KernelLog()))
		found, urgent := c.check(ctx, now, time.Since(changed))
		due = time.Now().Add(delay.Next())
		if ready && !found.Found() {
			due = time.Now().Add(readyInterval)
		}
		// The loop may have got past the fault meanwhile.
		stillHolds := urgent || time.Since(readinessChanged) > gracePeriod && reflect.DeepEqual(now, c.Board.read())
		if ctx.Err() == nil && !full.Found() && (stillHolds || !found.Found()) {
			c.announce(found)
		}
	}
}

func (c *Checker) announce(found diagnosis.Diagnosis) {
	if c.Node.Report.Diagnose(found) {
		c.Board.addEvent(found)
	}
}

// check returns the first fault, and repairs the clock and the MTU. Those two are urgent, as they
// will be over before long. age is how long the snapshot has been the same.
func (c *Checker) check(ctx context.Context, s Snapshot, age time.Duration) (found diagnosis.Diagnosis, urgent bool) {
	network := c.Host.CheckNetwork(ctx, s.Target)
	if ctx.Err() != nil {
		return found, false
	}
	c.repairPath(network)
	if skew := c.repairClock(network, s.FollowsClock); skew.Found() || network.MTU != 0 {
		return cmp.Or(skew, network.Broken), true
	}
	current := c.Node.Report.Current()
	if s.Bootstrapping && network.Broken.Code != diagnosis.NoLink {
		network = netcheck.Result{} // It takes its own address, and needs no other control plane to answer.
		if current.State == status.Waiting || current.State == status.Failed {
			s.Blocker = diagnosis.FromError(diagnosis.ControlPlane, current.Err(), "see 'imgbuild cluster status'")
		}
	}
	found = cmp.Or(network.Broken, s.failure, s.Blocker)
	if found.Found() || current.State == status.Ready {
		return found, false
	}
	found = c.checkUnits(ctx, s.KubeletRuns)
	if !found.Found() && age > s.WaitTimeout {
		found = s.Wait
	}
	return found, false
}

// checkUnits begins with the runtime, without which the kubelet exits too.
func (c *Checker) checkUnits(ctx context.Context, kubeletRuns bool) diagnosis.Diagnosis {
	if state, err := c.Host.ActiveState(ctx, systemd.ContainerdUnit); err == nil && state != "active" {
		return diagnosis.New(diagnosis.Runtime, "see 'journalctl -u containerd', and the free space in /var", "containerd does not run")
	}
	if !kubeletRuns {
		return diagnosis.Diagnosis{}
	}
	state, err := c.Host.ActiveState(ctx, kubelet.Unit)
	restarts, _ := c.Host.Restarts(ctx, kubelet.Unit) // If systemd does not answer, the line above has failed too.
	switch {
	case err != nil:
	case state == "inactive" || state == "failed":
		return diagnosis.New(diagnosis.Kubelet, "run 'systemctl start kubelet', or reboot", "the kubelet was stopped")
	case restarts > 1 && (state != "active" || kubelet.CheckHealth(ctx, c.Node.Root) != nil):
		log, _ := c.Host.Run(ctx, "journalctl", "--boot", "--unit", kubelet.Unit, "--lines", "200", "--output", "cat", "--no-pager")
		return diagnosis.New(diagnosis.Kubelet, "correct that, and see 'journalctl -u kubelet'", "the kubelet keeps exiting (%s)",
			cmp.Or(kubelet.LastError(log), "it gives no reason"))
	}
	return diagnosis.Diagnosis{}
}
