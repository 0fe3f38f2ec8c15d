package clock

import (
	"fmt"
	"time"

	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/text/problem"
)

// ntpBootTimeout is how long NTP may take on a network that is still coming up.
const ntpBootTimeout = time.Minute

// LeapGuard keeps a control plane from signing anything for a date that may never come.
type LeapGuard struct {
	Clock  *Keeper
	Report *status.Reporter

	// seen is when Check first saw a leap that still lasts.
	seen time.Time
}

// Check fails while the clock has leapt. Unless NTP confirms the leap in time, it is undone.
func (g *LeapGuard) Check() error {
	jump := g.Clock.Jump()
	if jump == 0 {
		g.seen = time.Time{}
		return nil
	}
	if g.seen.IsZero() {
		g.seen = time.Now()
	}
	said := Describe(jump) + " the last time that this control plane knows"
	if time.Since(g.seen) < ntpBootTimeout {
		return problem.Errorf("the clock is %s, so nothing is signed", said).WithRemedy("wait a minute for NTP, or for the clock to be set back")
	}
	if err := g.Clock.UndoJump(); err != nil {
		return fmt.Errorf("the clock is %s, and the agent %w", said, err)
	}
	g.seen = time.Time{}
	g.Report.Notice(Subject, problem.Errorf("it was %s and nothing bore that out, so it was set back", said).
		WithRemedy("if it was right, run 'imgbuild-firstboot set-clock TIME'"))
	return nil
}
