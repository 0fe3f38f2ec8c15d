package diagnose

import (
	"fmt"
	"time"

	"imgbuild/firstboot/internal/diagnose/netcheck"
	"imgbuild/firstboot/internal/host/clock"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/diagnosis"
)

// ntpTimeout is how long NTP may take on a network that is known to work.
const ntpTimeout = 10 * time.Second

// repairClock returns a diagnosis while the clock is far from the control plane's.
func (c *Checker) repairClock(network netcheck.Result, follows bool) (skew diagnosis.Diagnosis) {
	fromNTP, err := c.Clock.FollowNTP()
	if fromNTP {
		c.Node.Report.Notice(clock.Subject, err)
	}
	// A control plane that is surely wrong is followed only if there is no talking to it otherwise.
	if fromNTP || !follows || !network.Proven || c.Clock.Predates(network.Ahead) && !network.Broken.Found() {
		return skew
	}
	if c.Clock.Error(network.Ahead).Abs() > clock.Tolerance {
		skew = netcheck.Skew(network.Ahead)
		if c.provenAt.IsZero() {
			c.provenAt = time.Now()
		}
		if time.Since(c.provenAt) < ntpTimeout {
			return skew
		}
	}
	moved, err := c.Clock.Follow(network.Ahead)
	c.Node.Report.Notice(clock.Subject, err)
	if moved {
		c.Board.repaired.Store(true)
	} else if skew.Found() {
		return skew
	}
	c.provenAt = time.Time{}
	return diagnosis.Diagnosis{}
}

// repairPath takes the limit away when nothing answers, as its route may be through a former gateway.
func (c *Checker) repairPath(network netcheck.Result) {
	if network.MTU == 0 && network.Broken.Code != diagnosis.NoAnswer {
		return
	}
	changed, err := c.Host.LimitMTU(network.Peer, network.MTU)
	if err == nil && network.MTU != 0 {
		c.announce(network.Broken)
		if c.Node.Report.Current().State != status.Ready {
			c.Board.repaired.Store(true)
		}
		err = fmt.Errorf("large packets to %s vanish, so this node keeps them to %d bytes; pods may need a smaller MTU too", network.Peer, network.MTU)
	}
	if changed || err != nil {
		c.Node.Report.Notice("path MTU", err)
	}
}
