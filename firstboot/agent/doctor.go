package agent

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"imgbuild/firstboot/internal/backoff"
	"imgbuild/firstboot/internal/diagnose/netcheck"
	"imgbuild/firstboot/internal/host/disk"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/diagnosis"
)

const (
	// graceTicks lets a link come up and a lease arrive before anything counts as broken.
	graceTicks = 10
	// checkUpTicks is the time between two walks of a node that is Ready.
	checkUpTicks = 600
	maxUnsent    = 10
)

// doctor works beside the agent's steps, which may each wait a minute on the very fault that it looks for.
type doctor struct {
	mutex sync.Mutex
	chart chart
	// unsent are for the Node's events, which may have to wait until the fault is over.
	unsent []finding
	// mended asks the next step to start afresh.
	mended atomic.Bool

	// provenAt is when the control plane first told a time that this machine's is far from.
	provenAt time.Time
}

type finding struct {
	diagnosis.Diagnosis
	at time.Time
}

func (d *doctor) note(change func(*chart)) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	change(&d.chart)
}

func (d *doctor) read() (now chart) {
	d.note(func(c *chart) { now = *c })
	return now
}

// attend walks the chain often while the node is not Ready, and now and then while it is.
func (a *agent) attend(ctx context.Context) {
	var (
		seen                chart
		wasReady            bool
		delay               backoff.Backoff
		due, clockThen      time.Time
		since, unwell, then = time.Now(), time.Now(), time.Now()
	)
	for ; ctx.Err() == nil; backoff.Sleep(ctx, a.tick) {
		now, ready := a.doctor.read(), a.report.Current().State == status.Ready
		stepped := (a.host.Now().Sub(clockThen) - time.Since(then)).Abs() > time.Minute
		clockThen, then = a.host.Now(), time.Now()
		if ready != wasReady {
			unwell = time.Now()
		}
		if ready != wasReady || stepped || !reflect.DeepEqual(now, seen) {
			seen, wasReady, since, due = now, ready, time.Now(), time.Time{}
			delay = backoff.Backoff{First: 4 * a.tick, Max: 15 * a.tick}
		}
		// A full disk is behind most other faults, and is one on a node that is still Ready too.
		full := disk.Check(a.root)
		if full.Found() || a.report.Current().Diagnosis.Code == diagnosis.DiskFull {
			a.announce(full)
		}
		if time.Now().Before(due) {
			continue
		}
		found, urgent := a.examine(ctx, now, time.Since(since))
		if due = time.Now().Add(delay.Next()); ready && !found.Found() {
			due = time.Now().Add(checkUpTicks * a.tick)
		}
		// The steps may have got past it meanwhile.
		current := urgent || time.Since(unwell) > graceTicks*a.tick && reflect.DeepEqual(now, a.doctor.read())
		if ctx.Err() == nil && !full.Found() && (current || !found.Found()) {
			a.announce(found)
		}
	}
}

func (a *agent) announce(found diagnosis.Diagnosis) {
	if a.report.Diagnose(found) {
		d := &a.doctor
		d.mutex.Lock()
		defer d.mutex.Unlock()
		d.unsent = append(d.unsent[max(0, len(d.unsent)-maxUnsent+1):], finding{found, time.Now()})
	}
}

// examine returns the first broken link, and mends the clock and the MTU. Those two are urgent, as
// they will be over before long. unchanged is the age of the chart.
func (a *agent) examine(ctx context.Context, c chart, unchanged time.Duration) (found diagnosis.Diagnosis, urgent bool) {
	walk := a.host.Walk(ctx, c.target)
	if ctx.Err() != nil {
		return found, false
	}
	a.mendPath(walk)
	if skew := a.mendClock(walk, c.followsClock); skew.Found() || walk.MTU != 0 {
		return cmp.Or(skew, walk.Broken), true
	}
	current := a.report.Current()
	if c.founding && walk.Broken.Code != diagnosis.NoLink {
		walk = netcheck.Result{} // It takes its own address, and needs no other control plane to answer.
		if current.State == status.Waiting || current.State == status.Failed {
			c.early = diagnosis.FromError(diagnosis.ControlPlane, current.Err(), "see 'imgbuild cluster status'")
		}
	}
	if found = cmp.Or(walk.Broken, c.failure, c.early); found.Found() || current.State == status.Ready {
		return found, false
	}
	if found = a.checkUnits(ctx, c.kubeletRuns); !found.Found() && unchanged > time.Duration(c.lateTicks)*a.tick {
		found = c.late
	}
	return found, false
}

// mendPath takes the limit away when nothing answers, as its route may be through a former gateway.
func (a *agent) mendPath(walk netcheck.Result) {
	if walk.MTU == 0 && walk.Broken.Code != diagnosis.NoAnswer {
		return
	}
	changed, err := a.host.LimitMTU(walk.Peer, walk.MTU)
	if err == nil && walk.MTU != 0 {
		a.announce(walk.Broken)
		if a.report.Current().State != status.Ready {
			a.doctor.mended.Store(true)
		}
		err = fmt.Errorf("large packets to %s vanish, so this node keeps them to %d bytes; pods may need a smaller MTU too", walk.Peer, walk.MTU)
	}
	if changed || err != nil {
		a.report.Notice("path MTU", err)
	}
}

// checkUnits begins with the runtime, without which the kubelet exits too.
func (a *agent) checkUnits(ctx context.Context, kubeletRuns bool) diagnosis.Diagnosis {
	if state, err := a.host.ActiveState(ctx, containerdUnit); err == nil && state != "active" {
		return diagnosis.New(diagnosis.Runtime, "see 'journalctl -u containerd', and the free space in /var", "containerd does not run")
	}
	if !kubeletRuns {
		return diagnosis.Diagnosis{}
	}
	state, err := a.host.ActiveState(ctx, kubelet.Unit)
	restarts, _ := a.host.Restarts(ctx, kubelet.Unit) // If systemd does not answer, the line above has failed too.
	switch {
	case err != nil:
	case state == "inactive" || state == "failed":
		return diagnosis.New(diagnosis.Kubelet, "run 'systemctl start kubelet', or reboot", "the kubelet was stopped")
	case restarts > 1 && (state != "active" || kubelet.CheckHealth(ctx, a.root) != nil):
		log, _ := a.host.Run(ctx, "journalctl", "--boot", "--unit", kubelet.Unit, "--lines", "200", "--output", "cat", "--no-pager")
		return diagnosis.New(diagnosis.Kubelet, "correct that, and see 'journalctl -u kubelet'", "the kubelet keeps exiting (%s)",
			cmp.Or(kubelet.LastError(log), "it gives no reason"))
	}
	return diagnosis.Diagnosis{}
}
