package clock

import (
	"testing"
	"time"

	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/testutil/testneed"
)

type stoppedClock struct {
	now time.Time
	ntp bool
}

func (c *stoppedClock) Now() time.Time              { return c.now }
func (c *stoppedClock) SetClock(to time.Time) error { c.now = to; return nil }
func (c *stoppedClock) ClockFromNTP() bool          { return c.ntp }

func in(year int) time.Time { return time.Date(year, 6, 1, 0, 0, 0, 0, time.UTC) }

// boot starts a machine that was built in 2030.
func boot(t *testing.T, root string, now, lastRan time.Time) (*Keeper, *stoppedClock) {
	system := &stoppedClock{now: now}
	k := &Keeper{Root: root, System: system, Built: in(2030), Say: func(string) {}}
	testneed.Must(t, k.Start(lastRan))
	return k, system
}

func TestLostClockGoesToTheLastConfirmedTimeAndNoOther(t *testing.T) {
	root := t.TempDir()
	expect := func(system *stoppedClock, year int) {
		t.Helper()
		if !system.now.Equal(in(year)) {
			t.Errorf("the clock says %s, want %d", system.now, year)
		}
	}
	k, system := boot(t, root, in(2040), time.Time{})
	if fromNTP, err := k.FollowNTP(); fromNTP || err != nil || fileio.Exists(root, Path) {
		t.Errorf("a time that nobody has confirmed was saved (%v)", err)
	}
	expect(system, 2040)
	k, system = boot(t, root, in(1970), time.Time{})
	expect(system, 2030)

	_, err := k.Follow(in(2030).Sub(in(2032)))
	testneed.Must(t, err)
	k, system = boot(t, root, in(1970), time.Time{})
	expect(system, 2032)

	_, err = k.Follow(in(2032).Sub(in(2020))) // This control plane is from before the build.
	testneed.Must(t, err)
	expect(system, 2030)

	// What etcd has seen counts only for a clock that is plainly lost.
	_, system = boot(t, root, in(2031), in(2033))
	expect(system, 2031)
	_, system = boot(t, root, in(1970), in(2033))
	expect(system, 2033)
}

func TestOnlyALargeUnconfirmedLeapIsAJump(t *testing.T) {
	k, system := boot(t, t.TempDir(), in(2037), in(2035))
	if jump := k.Jump(); jump != 0 {
		t.Errorf("two years switched off count as a jump of %s", jump)
	}
	system.now = in(2047)
	if k.Jump() < 9*365*day {
		t.Error("ten years count as none")
	}
	testneed.Must(t, k.UndoJump())
	if system.now.Sub(in(2037)).Abs() > time.Hour {
		t.Errorf("the clock is back at %s", system.now)
	}
	system.now, system.ntp = in(2047), true
	if k.Jump() != 0 {
		t.Error("NTP's word counts for nothing")
	}
}
