package clock

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Kernel is the real System.
type Kernel struct{}

// Now has no monotonic part, so differences show a step of the clock.
func (Kernel) Now() time.Time { return time.Now().Round(0) }

// SetClock sets the battery's clock too, if there is one.
func (Kernel) SetClock(to time.Time) error {
	if err := unix.Settimeofday(new(unix.NsecToTimeval(to.UnixNano()))); err != nil {
		return err
	}
	if rtc, err := os.Open("/dev/rtc0"); err == nil {
		defer rtc.Close()
		to = to.UTC()
		// If this fails, the next boot only has the same work to do.
		_ = unix.IoctlSetRTCTime(int(rtc.Fd()), &unix.RTCTime{Sec: int32(to.Second()), Min: int32(to.Minute()), Hour: int32(to.Hour()),
			Mday: int32(to.Day()), Mon: int32(to.Month()) - 1, Year: int32(to.Year()) - 1900})
	}
	return nil
}

// ClockFromNTP judges as timedatectl does, and so knows every time daemon.
func (Kernel) ClockFromNTP() bool {
	const unsynchronised = 16e6 // microseconds
	var state unix.Timex
	_, err := unix.Adjtimex(&state)
	return err == nil && state.Maxerror < unsynchronised
}
