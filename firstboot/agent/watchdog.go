package agent

import (
	"context"
	"sync/atomic"
	"time"

	"imgbuild/firstboot/internal/backoff"
)

const (
	// feedTicks is a small part of the unit's WatchdogSec.
	feedTicks = 20
	// stuckTicks is more than all the timeouts of one step.
	stuckTicks = 30 * 60
)

// pulse is when the present step began. Stages before the steps may wait for ever, and have none.
type pulse struct{ began atomic.Pointer[time.Time] }

func (p *pulse) beat() { p.began.Store(new(time.Now())) }

func (p *pulse) age() time.Duration {
	if began := p.began.Load(); began != nil {
		return time.Since(*began)
	}
	return 0
}

// feedWatchdog stops when the agent hangs, so that systemd starts another.
func (a *agent) feedWatchdog(ctx context.Context) {
	for ; ctx.Err() == nil; backoff.Sleep(ctx, feedTicks*a.tick) {
		a.report.Current() // It blocks if the reports do.
		if max(a.pulse.age(), a.supervisorPulse.age()) < stuckTicks*a.patientTick {
			a.host.FeedWatchdog()
		}
	}
}
