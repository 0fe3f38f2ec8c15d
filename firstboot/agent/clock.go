package agent

import (
	"context"
	"fmt"
	"io"
	"time"

	"imgbuild/firstboot/internal/controlplane"
	"imgbuild/firstboot/internal/diagnose/netcheck"
	"imgbuild/firstboot/internal/host/clock"
	"imgbuild/internal/api/diagnosis"
	"imgbuild/internal/text/problem"
)

// How long NTP may take: on a network that is known to work, and on one that may still be coming up.
const (
	ntpTicks     = 10
	ntpBootTicks = 60
)

const clockSubject = "clock"

// startClock comes before anything that looks at a certificate.
func (a *agent) startClock(context.Context) error {
	a.clock = &clock.Keeper{Root: a.root, System: a.host, Built: a.image.Created, Say: func(line string) { a.report.Say("Clock: " + line) }}
	a.report.Notice(clockSubject, a.clock.Start(controlplane.LastRan(a.root)))
	return nil
}

// mendClock returns a diagnosis while the clock is far from the control plane's.
func (a *agent) mendClock(walk netcheck.Result, follows bool) (skew diagnosis.Diagnosis) {
	fromNTP, err := a.clock.FollowNTP()
	if fromNTP {
		a.report.Notice(clockSubject, err)
	}
	// A control plane that is surely wrong is followed only if there is no talking to it otherwise.
	if fromNTP || !follows || !walk.Proven || a.clock.Predates(walk.Ahead) && !walk.Broken.Found() {
		return skew
	}
	if a.clock.Error(walk.Ahead).Abs() > clock.Tolerance {
		if skew = netcheck.Skew(walk.Ahead); a.doctor.provenAt.IsZero() {
			a.doctor.provenAt = time.Now()
		}
		if time.Since(a.doctor.provenAt) < ntpTicks*a.tick {
			return skew
		}
	}
	moved, err := a.clock.Follow(walk.Ahead)
	if a.report.Notice(clockSubject, err); moved {
		a.doctor.mended.Store(true)
	} else if skew.Found() {
		return skew
	}
	a.doctor.provenAt = time.Time{}
	return diagnosis.Diagnosis{}
}

// guardClock fails while the clock has leapt, so that a control plane stops and signs nothing for a date
// that may never come. Unless NTP confirms the leap in time, it is undone.
func (a *agent) guardClock(context.Context) error {
	a.supervisorPulse.beat() // Each of its steps begins here.
	jump := a.clock.Jump()
	if jump == 0 {
		a.clockLeapSeen = time.Time{}
		return nil
	}
	if a.clockLeapSeen.IsZero() {
		a.clockLeapSeen = time.Now()
	}
	said := clock.Describe(jump) + " the last time that this control plane knows"
	if time.Since(a.clockLeapSeen) < ntpBootTicks*a.tick {
		return problem.Errorf("the clock is %s, so nothing is signed", said).WithRemedy("wait a minute for NTP, or for the clock to be set back")
	}
	if err := a.clock.UndoJump(); err != nil {
		return fmt.Errorf("the clock is %s, and the agent %w", said, err)
	}
	a.clockLeapSeen = time.Time{}
	a.report.Notice(clockSubject, problem.Errorf("it was %s and nothing bore that out, so it was set back", said).
		WithRemedy("if it was right, run 'imgbuild-firstboot set-clock TIME'"))
	return nil
}

func (p program) setClock(text string, out io.Writer) error {
	to, err := time.Parse(time.RFC3339, text)
	if err != nil {
		return problem.New("that is no time with a zone", "write it as 'date -Iseconds' prints it, like 2030-05-03T14:00:00Z")
	}
	a, err := p.openNode()
	if err != nil {
		return err
	}
	keeper := clock.Keeper{Root: p.root, System: p.host, Built: a.image.Created, Say: func(line string) { fmt.Fprintln(out, "Clock:", line) }}
	return keeper.Set(to)
}
