package upgrade

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/osimage/bootcount"
	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/sys/backoff"
	"imgbuild/internal/sys/fileio"
)

const (
	checkInterval = 5 * time.Second
	// steadyTime is how long a node has to be well. A kubelet may crash some seconds after its start.
	steadyTime = 20 * time.Second
	// aloneTime is how long a machine works without its cluster before its boot counts as good.
	aloneTime = 60 * time.Second
)

// Health is how a node is. The part that is stored is what a new release has to match.
type Health struct {
	// Units are the units of the agent, containerd and the kubelet that work.
	Units []string `json:"units,omitempty"`
	// MAC is the address of the first network card with an address.
	MAC   string `json:"mac,omitempty"`
	Ready bool   `json:"ready,omitempty"`

	// Joined says that it has a certificate.
	Joined bool `json:"-"`
	// Fault is a unit that worked before and does not now. Crashing says that it keeps exiting, so waiting will not help.
	Fault    string `json:"-"`
	Crashing bool   `json:"-"`
	// NoNetwork says that the interface is gone, or has no address.
	NoNetwork bool `json:"-"`
	// NotReady is the cluster's word on a node that is not. Without it, the cluster has not answered.
	NotReady string `json:"-"`
}

// Judge settles a trial at the boots that follow an install, and returns when there is none. It
// calls alive at each look.
func (m *Machine) Judge(ctx context.Context, alive func()) error {
	j := judge{Machine: m, faultySince: time.Now()}
	var said string
	for {
		alive()
		done, err := j.step(ctx)
		if _, refused := errors.AsType[Refusal](err); refused {
			// Without its record no release can be judged, and the counter must not run down on a good one.
			return errors.Join(err, m.setTries(ctx, bootcount.None))
		} else if done && err == nil {
			return nil
		} else if err != nil && err.Error() != said {
			said = err.Error()
			m.Say(said)
		}
		if !backoff.Sleep(ctx, checkInterval) {
			return nil
		}
	}
}

type judge struct {
	*Machine
	// Each of these is zero while the opposite holds.
	faultySince, wellSince, aloneSince time.Time
}

func (j *judge) step(ctx context.Context) (done bool, err error) {
	r, err := loadRecord(j.Root)
	if err != nil || r.Trial == nil && !r.Cordoned {
		return true, Refuse(err)
	}
	err = j.locked(ctx, func(s *situation) error {
		switch t := s.Trial; {
		case t == nil:
			done = true
			return j.reopen(ctx, s)
		case t.BootID == j.bootID():
			return j.finishInstall(ctx, s)
		case s.running.Commit != t.To.Commit:
			return j.afterFallback(ctx, s)
		case t.Failure != "":
			return j.goBack(ctx, s, t.Failure)
		}
		return j.check(ctx, s, j.Node.Observe(ctx, &s.Trial.Before))
	})
	return done, err
}

// finishInstall is for a program that was killed between recording a trial and the reboot.
func (m *Machine) finishInstall(ctx context.Context, s *situation) error {
	if s.deployed() {
		return m.Reboot(ctx)
	}
	return m.undo(ctx, s)
}

// afterFallback runs on the old release.
func (j *judge) afterFallback(ctx context.Context, s *situation) error {
	t := s.Trial
	if t.Failure == "" && !s.deployed() {
		j.sayf("the deployment of %s was cut short, and the node stays on %s", t.To, s.running)
		return j.undo(ctx, s)
	}
	// The old release has a try's argument only if GRUB fell back in the middle of that try.
	if slices.Contains(strings.Fields(fileio.Text(j.Root, "proc/cmdline")), bootlayout.TrialArg) {
		t.Failure = cmp.Or(t.Failure, "it did not come up: GRUB could not load its kernel or its initramfs")
	}
	// Stored first: once the deployment is gone, nothing else shows that it was tried.
	t.Failure = cmp.Or(t.Failure, fmt.Sprintf("it did not come up in %d boots", tries))
	if err := s.save(j.Root); err != nil {
		return err
	}
	rejection := clusterstate.Rejection{Commit: t.To.Commit, Sequence: t.To.Sequence, Reason: t.Failure, Order: t.Order}
	s.reject(rejection)
	s.Running, s.Fetched, s.CleanupDue = s.running, "", true
	if err := j.undo(ctx, s); err != nil {
		return err
	}
	j.Say(rejection.String())
	return j.prune(ctx, s)
}

// check runs on the new release, and asks no more of it than the old one did.
func (j *judge) check(ctx context.Context, s *situation, now Health) error {
	t, fault := s.Trial, now.Fault
	if fault == "" && now.NoNetwork && !t.Boots {
		fault = fmt.Sprintf("its interface %s got no address", t.Before.MAC)
	}
	if fault == "" && t.Before.Ready && now.NotReady != "" {
		fault = "the node did not become Ready: " + now.NotReady
	}
	alone := fault == "" && t.Before.Ready && !now.Ready
	well := lasted(&j.wellSince, fault == "" && !alone, steadyTime)
	if well {
		if err := j.Node.CheckWhole(ctx, j.Say); err != nil {
			fault, well = err.Error(), false
			_, now.Crashing = errors.AsType[Refusal](err)
		}
	}
	// A node that is well for a moment now and then has no more time than one that never is.
	if alone {
		j.faultySince = time.Now()
	}
	switch longAlone := lasted(&j.aloneSince, alone, aloneTime); {
	case well:
		j.sayf("%s works, and is kept", t.To)
		return j.keep(ctx, s)
	case fault != "" && (now.Crashing || time.Since(j.faultySince) > t.ReadyTimeout):
		return j.goBack(ctx, s, fmt.Sprintf("%.300s", status.OneLine(fault)))
	case longAlone && !t.Boots:
		j.sayf("%s works as far as the node can tell, and stays on trial until the cluster answers", t.To)
		if err := j.setTries(ctx, bootcount.None); err != nil {
			return err
		}
		t.Boots = true
		return s.save(j.Root)
	}
	return nil
}

// lasted reports whether something has held for a time without a break.
func lasted(since *time.Time, holds bool, long time.Duration) bool {
	if !holds {
		*since = time.Time{}
	} else if since.IsZero() {
		*since = time.Now()
	}
	return holds && time.Since(*since) >= long
}

// goBack leaves the menu to the old release, whose ostree is known to work.
func (j *judge) goBack(ctx context.Context, s *situation, reason string) error {
	j.sayf("going back from %s to %s, as %s", s.Trial.To, s.Trial.From, reason)
	s.Trial.Failure = reason
	// A full disk may be the very fault, so the record is no condition.
	saveErr := s.save(j.Root)
	if err := j.setTries(ctx, 0); err != nil {
		return errors.Join(saveErr, err)
	}
	return errors.Join(saveErr, j.Reboot(ctx))
}
