package diagnose

import (
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"imgbuild/firstboot/internal/diagnose/netcheck"
	"imgbuild/firstboot/internal/host/clock"
	"imgbuild/firstboot/internal/identity"
	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/diagnosis"
	"imgbuild/internal/testutil/testneed"
)

type fakeClock struct {
	Ahead   time.Duration
	FromNTP bool
}

func (c *fakeClock) Now() time.Time { return time.Now().Add(c.Ahead) }

func (c *fakeClock) SetClock(to time.Time) error {
	c.Ahead = time.Until(to)
	return nil
}

func (c *fakeClock) ClockFromNTP() bool { return c.FromNTP }

const year = 365 * 24 * time.Hour

func newChecker(t *testing.T, system *fakeClock) *Checker {
	root := t.TempDir()
	report := status.NewReporter(root, io.Discard)
	t.Cleanup(report.Close)
	keeper := &clock.Keeper{Root: root, System: system, Built: time.Now().Add(-year), Say: func(string) {}}
	return &Checker{Node: &identity.Node{Root: root, Report: report}, Board: &Board{}, Clock: keeper}
}

func TestWorkerWaitsForNTPOnlySoLong(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		system := &fakeClock{Ahead: 10 * year}
		c, network := newChecker(t, system), netcheck.Result{Proven: true, Ahead: system.Ahead}
		if skew := c.repairClock(network, true); skew.Code != diagnosis.Clock || system.Ahead != network.Ahead {
			t.Fatalf("at first the clock is %s ahead, with %v", system.Ahead, skew)
		}
		time.Sleep(ntpTimeout)
		if skew := c.repairClock(network, true); skew.Found() || system.Ahead != 0 || !c.Board.TakeRepair() {
			t.Errorf("after the wait the clock is %s ahead, with %v", system.Ahead, skew)
		}
	})
}

func TestWorkerKeepsItsClockAgainstNTPAndAgainstATimeBeforeItsImage(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		for _, system := range []fakeClock{{Ahead: 2 * year, FromNTP: true}, {}} {
			before := system
			c := newChecker(t, &system)
			for range 2 {
				if skew := c.repairClock(netcheck.Result{Proven: true, Ahead: 2 * year}, true); skew.Found() || system != before {
					t.Errorf("%+v became %+v, with %v", before, system, skew)
				}
				time.Sleep(ntpTimeout)
			}
		}
	})
}

func TestALeapFailsEachCheckUntilItIsUndone(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		system := &fakeClock{}
		c := newChecker(t, system)
		guard := clock.LeapGuard{Clock: c.Clock, Report: c.Node.Report}
		testneed.Must(t, errors.Join(c.Clock.Start(time.Time{}), guard.Check()))
		system.Ahead = 10 * year
		if err := guard.Check(); err == nil || !strings.Contains(err.Error(), "nothing is signed") {
			t.Fatalf("got %v", err)
		}
		time.Sleep(time.Minute)
		if err := guard.Check(); err != nil || system.Ahead != 0 {
			t.Errorf("after the wait the clock is %s ahead, with %v", system.Ahead, err)
		}
	})
}
