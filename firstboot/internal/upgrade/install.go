package upgrade

import (
	"context"
	"errors"
	"fmt"
	"time"

	"imgbuild/internal/api/release"
	"imgbuild/internal/kube/skew"
	"imgbuild/internal/osimage/distro"
	"imgbuild/internal/sys/backoff"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
)

// move is a deployment to make, of a commit that is in the repository.
type move struct {
	to       release.OS
	bootSize int64
	// signed is zero for a rollback.
	signed release.Signed
	// rollback fills in to.
	rollback bool
	// order is the controller's ID. Without one the node drains itself, unless keepPods is set.
	order        string
	keepPods     bool
	readyTimeout time.Duration
}

// install deploys and reboots. After an error the node is as it was.
func (m *Machine) install(ctx context.Context, mv move) error {
	return m.locked(ctx, func(s *situation) (err error) {
		if err := s.checkTrialGivesWay(); err != nil {
			return err
		}
		if mv.rollback {
			if err := m.endTrial(ctx, s); err != nil {
				return err
			}
			mv.to, err = s.wayBack()
		} else if mv.to.Sequence <= s.running.Sequence || s.Fetched != mv.to.Commit {
			err = Refuse(problem.Errorf("the node has taken another release since it fetched %s", mv.to).WithRemedy("try again"))
		} else {
			err = Refuse(m.verify(mv.signed)) // Its key may have been revoked since the download.
		}
		if err == nil {
			err = m.checkMove(ctx, s, mv)
		}
		if err != nil {
			return err
		}
		before, err := m.baseline(ctx, mv)
		if err == nil {
			err = m.prepare(ctx, s, mv)
		}
		if err != nil {
			return errors.Join(err, m.reopen(context.WithoutCancel(ctx), s))
		}
		s.Trial = &trial{From: s.running, To: mv.to, Order: mv.order, Rollback: mv.rollback, BootID: m.bootID(), Before: before, ReadyTimeout: mv.readyTimeout}
		// From here on, an order that is taken back must not leave the work half done.
		ctx := context.WithoutCancel(ctx)
		if err := m.deploy(ctx, s); err != nil {
			return errors.Join(Refuse(fmt.Errorf("cannot deploy %s: %w", mv.to, err)), m.undo(ctx, s), m.reopen(ctx, s))
		}
		m.sayf("rebooting into %s", mv.to)
		return m.Reboot(ctx)
	})
}

// wayBack returns the OS that a rollback leads to.
func (s *situation) wayBack() (release.OS, error) {
	to := s.previous()
	if to.Commit == "" {
		return to, Refuse(fmt.Errorf("this node has no release before %s on its disk: release the old build again", s.running))
	}
	return to, Refuse(s.running.CheckDataMoves(to))
}

func (m *Machine) checkMove(ctx context.Context, s *situation, mv move) error {
	if err := mv.to.CheckManagesKeys(); err != nil && m.needsKeys() {
		return Refuse(err)
	}
	if skew.MinorOf(mv.to.Kubernetes) != skew.MinorOf(s.running.Kubernetes) {
		if err := m.Node.CheckSkew(ctx, mv.to.Kubernetes); err != nil {
			return err
		}
	}
	return m.checkFree(mv.to.String(), "boot", mv.bootSize)
}

// baseline returns what the new release has to match. A node that has only just booted, perhaps with
// the stick in, is given the time to show what that is.
func (m *Machine) baseline(ctx context.Context, mv move) (Health, error) {
	for said := false; ; said = true {
		now := m.Node.Observe(ctx, nil)
		// The controller orders only a node that is Ready, whatever one look at a busy moment finds.
		now.Ready = now.Ready || mv.order != ""
		var uptime float64
		_, err := fmt.Sscan(fileio.Text(m.Root, "proc/uptime"), &uptime)
		if now.Ready || !now.Joined || mv.rollback || err != nil || uptime > DefaultReadyTimeout.Seconds() {
			return now, nil //nolint:nilerr // with no uptime there is nothing to wait for
		}
		if !said {
			m.sayf("%s waits until the node is Ready, or has been up for %s", mv.to, DefaultReadyTimeout)
		}
		if !backoff.Sleep(ctx, checkInterval) {
			return now, ctx.Err()
		}
	}
}

func (m *Machine) prepare(ctx context.Context, s *situation, mv move) error {
	// Before the drain, which is not worth repeating at each try, and again after it.
	if err := m.Node.CheckQuorum(ctx); err != nil {
		return err
	}
	if mv.order == "" && !mv.keepPods && m.Node.ShouldDrain(ctx, s.Cordoned) {
		s.Cordoned = true
		if err := s.save(m.Root); err != nil {
			return err
		}
		if err := m.Node.Drain(ctx, func(blocker string) { m.sayf("draining: %s", blocker) }); err != nil {
			return err
		}
	}
	if err := m.Node.SaveSnapshot(ctx, s.running); err != nil {
		return Refuse(err)
	}
	if err := m.Node.CheckQuorum(ctx); err != nil {
		return err
	}
	return m.endTrial(ctx, s)
}

// reopen takes back the node's own cordon.
func (m *Machine) reopen(ctx context.Context, s *situation) error {
	if !s.Cordoned {
		return nil
	}
	if err := m.Node.Uncordon(ctx); err != nil {
		return err
	}
	s.Cordoned = false
	return s.save(m.Root)
}

// deploy arms the counter first: no new deployment is ever the default without it. A rollback is a
// deployment too, so that it takes along what has changed in /etc since the upgrade.
func (m *Machine) deploy(ctx context.Context, s *situation) error {
	system, booted := m.system(), s.deployments.Booted()
	next, err := system.Image(ctx, s.Trial.To.Commit)
	if err != nil {
		return err
	}
	args, err := system.KernelArgs(booted)
	if err != nil {
		return err
	}
	if err := s.save(m.Root); err != nil {
		return err
	}
	if err := m.startTrial(ctx, s.Trial.To.Commit); err != nil {
		return err
	}
	m.sayf("deploying %s", s.Trial.To)
	args = replaceArgs(args, distro.Of(m.Image.Distro).KernelArgs(m.Image.Arch), m.Image.KernelArgs, next.KernelArgs)
	return system.Deploy(ctx, s.deployments[booted].StateRoot, s.Trial.To.Commit, args)
}
