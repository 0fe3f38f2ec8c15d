package agent

import (
	"context"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"imgbuild/firstboot/internal/status"
)

const (
	// feedInterval is a small part of the unit's WatchdogSec.
	feedInterval = 20 * time.Second
	// stuckTime is more than all the timeouts of one step.
	stuckTime = 30 * time.Minute
)

// watchdog has systemd start another agent when one of the two loops hangs.
type watchdog struct{ loop, controlPlane heartbeat }

// heartbeat is when the present step began. The stages before the loop may wait for ever, and have none.
type heartbeat struct{ began atomic.Pointer[time.Time] }

func (h *heartbeat) beat() { h.began.Store(new(time.Now())) }

func (h *heartbeat) isStuck() bool {
	began := h.began.Load()
	return began != nil && time.Since(*began) >= stuckTime
}

func (w *watchdog) feed(ctx context.Context, report *status.Reporter, notify func()) {
	wait.Until(func() {
		report.Current() // It blocks if the reports do.
		if !w.loop.isStuck() && !w.controlPlane.isStuck() {
			notify()
		}
	}, feedInterval, ctx.Done())
}
