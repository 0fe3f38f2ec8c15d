// Package clock keeps a node's time near enough to the truth for certificates to work.
//
// The sources, best first, are an operator, NTP and the control plane. Without any, the clock is
// only kept from being earlier than a time that is known to have passed.
package clock

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
)

const (
	// Path holds the last time that a source has confirmed.
	Path    = "/var/lib/imgbuild/clock.json"
	version = 1

	// Tolerance is well within the five minutes by which Kubernetes backdates certificates.
	Tolerance = 2 * time.Minute
	// LargeJump is more than a control plane is believed to have been off.
	LargeJump = 3 * 365 * day

	day          = 24 * time.Hour
	saveInterval = time.Hour
)

// System is a machine's clock.
type System interface {
	Now() time.Time
	SetClock(time.Time) error
	// ClockFromNTP reports whether a time daemon has synchronised it.
	ClockFromNTP() bool
}

// Keeper is safe for concurrent use.
type Keeper struct {
	Root   string
	System System
	// Built is the time of the image, which no source can undercut.
	Built time.Time
	// Say is told each change of the clock.
	Say func(string)

	mutex sync.Mutex
	// trusted is the last time that a control plane went by, and trustedAt that moment by the
	// monotonic clock.
	trusted, trustedAt time.Time
}

type record struct {
	Version   int       `json:"version"`
	Confirmed time.Time `json:"confirmed"`
}

// confirmed is zero if no source has ever answered, or the file is of no use.
func (k *Keeper) confirmed() time.Time {
	var saved record
	if json.Unmarshal([]byte(fileio.Text(k.Root, Path)), &saved) != nil || saved.Version != version {
		return time.Time{}
	}
	return saved.Confirmed
}

func (k *Keeper) confirm(now time.Time) error {
	if now.Sub(k.confirmed()).Abs() < saveInterval {
		return nil
	}
	return fileio.KeepJSON(filepath.Join(k.Root, Path), record{version, now.UTC().Truncate(time.Second)}, 0o644)
}

func (k *Keeper) set(to time.Time, source string) error {
	was := k.System.Now()
	if err := k.System.SetClock(to); err != nil {
		return problem.Errorf("cannot set it (%w)", err).WithRemedy("set it in the firmware, or give the network an NTP server")
	}
	k.trusted, k.trustedAt = to, time.Now()
	k.Say(fmt.Sprintf("it was %s %s, and is set to %s", Describe(was.Sub(to)), source, to.UTC().Format(time.RFC3339)))
	return nil
}

// Start repairs a clock that has lost its time. lastRan, which may be zero, is when a control plane's
// etcd last wrote. Nobody has confirmed that, so a clock that looks right is not held to it.
func (k *Keeper) Start(lastRan time.Time) error {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	floor := latest(k.Built, k.confirmed())
	k.trusted, k.trustedAt = latest(floor, lastRan), time.Now()
	if k.System.Now().Before(floor) && !k.System.ClockFromNTP() {
		return k.set(k.trusted, "the last time that this machine knows")
	}
	return nil
}

// FollowNTP reports whether NTP has the clock, and then saves the time.
func (k *Keeper) FollowNTP() (bool, error) {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	if !k.System.ClockFromNTP() {
		return false, nil
	}
	return true, k.confirm(k.System.Now())
}

// Error returns how far the clock is ahead of where Follow would put it.
func (k *Keeper) Error(aheadOfControlPlane time.Duration) time.Duration {
	return min(aheadOfControlPlane, k.System.Now().Sub(k.Built))
}

// Predates reports whether a control plane's time is from before this image, and so is surely wrong.
func (k *Keeper) Predates(aheadOfControlPlane time.Duration) bool {
	return k.System.Now().Add(Tolerance - aheadOfControlPlane).Before(k.Built)
}

// Follow takes the time of a control plane that has proven who it is, and reports whether that
// moved the clock.
func (k *Keeper) Follow(aheadOfControlPlane time.Duration) (moved bool, err error) {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	if off := k.Error(aheadOfControlPlane); off.Abs() > Tolerance {
		if err := k.set(k.System.Now().Add(-off), "the control plane"); err != nil {
			return false, err
		}
		moved = true
	}
	return moved, k.confirm(k.System.Now())
}

// Set takes an operator's word.
func (k *Keeper) Set(to time.Time) error {
	if to.Before(k.Built) {
		return problem.Errorf("that is before this image was built, on %s", k.Built.UTC().Format(time.DateOnly)).WithRemedy("give the present time")
	}
	k.mutex.Lock()
	defer k.mutex.Unlock()
	// Saved first, or the agent could take the change for a jump.
	if err := k.confirm(to); err != nil {
		return err
	}
	return k.set(to, "the time given")
}

// Jump returns how far the clock has leapt with no source behind it, or 0 unless that is far. A
// control plane must sign nothing meanwhile.
func (k *Keeper) Jump() time.Duration {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	now := k.System.Now()
	jump := now.Sub(k.expected())
	if jump > LargeJump && !k.Built.IsZero() && now.Sub(k.confirmed()).Abs() > day && !k.System.ClockFromNTP() {
		return jump
	}
	k.trusted, k.trustedAt = now, time.Now()
	return 0
}

// UndoJump goes back to the time that the cluster's certificates were good for.
func (k *Keeper) UndoJump() error {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	return k.set(k.expected(), "the last time that this control plane knows")
}

func (k *Keeper) expected() time.Time { return k.trusted.Add(time.Since(k.trustedAt)) }

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// Describe words a difference, as in "41 days behind". It is coarse, so that it stays the same.
func Describe(ahead time.Duration) string {
	direction, size := "ahead of", ahead.Abs()
	if ahead < 0 {
		direction = "behind"
	}
	for _, unit := range []struct {
		name   string
		length time.Duration
	}{{"years", 365 * day}, {"days", day}, {"hours", time.Hour}, {"minutes", time.Minute}} {
		if size >= 2*unit.length {
			return fmt.Sprintf("%d %s %s", size.Round(unit.length)/unit.length, unit.name, direction)
		}
	}
	return fmt.Sprintf("%.0f s %s", size.Seconds(), direction)
}

// Subject names the notice about the clock.
const Subject = "clock"
