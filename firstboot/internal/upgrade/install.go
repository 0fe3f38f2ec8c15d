package upgrade

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"imgbuild/internal/bootcount"
	"imgbuild/internal/release"
	"imgbuild/internal/skew"
)

// move is a deployment to make, of a commit that is in the repository.
type move struct {
	to       release.OS
	bootSize int64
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
		if err := m.endTrial(ctx, s); err != nil {
			return err
		}
		if mv.rollback {
			mv.to, err = s.wayBack()
		} else if mv.to.Sequence <= s.running.Sequence || s.Fetched != mv.to.Commit {
			err = Refuse(fmt.Errorf("the node has taken another release since it fetched %s: try again", mv.to))
		}
		if err == nil {
			err = m.checkMove(ctx, s, mv)
		}
		if err != nil {
			return err
		}
		before := m.Node.Observe(ctx, nil)
		if err := m.prepare(ctx, s, mv); err != nil {
			return errors.Join(err, m.reopen(context.WithoutCancel(ctx), s))
		}
		s.Trial = &trial{From: s.running, To: mv.to, Order: mv.order, Rollback: mv.rollback, BootID: m.bootID(), Before: before, ReadyTimeout: mv.readyTimeout}
		// From here on, an order that is taken back must not leave the work half done.
		ctx := context.WithoutCancel(ctx)
		if err := m.deploy(ctx, s); err != nil {
			return errors.Join(Refuse(fmt.Errorf("cannot deploy %s: %w", mv.to, err)), m.undo(ctx, s), m.reopen(ctx, s))
		}
		m.sayf("rebooting into %s", mv.to)
		return m.Host.Reboot(ctx)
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
	if skew.MinorOf(mv.to.Kubernetes) != skew.MinorOf(s.running.Kubernetes) {
		if err := m.Node.CheckSkew(ctx, mv.to.Kubernetes); err != nil {
			return err
		}
	}
	return m.checkFree(mv.to.String(), "boot", mv.bootSize)
}

func (m *Machine) prepare(ctx context.Context, s *situation, mv move) error {
	if mv.order == "" && !mv.keepPods && (s.Cordoned || m.Node.ShouldDrain(ctx)) {
		s.Cordoned = true
		if err := s.save(m.Root); err != nil {
			return err
		}
		if err := m.Node.Drain(ctx, func(hindrance string) { m.sayf("draining: %s", hindrance) }); err != nil {
			return err
		}
	}
	return m.Node.PrepareReboot(ctx, s.running)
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
	if err := m.setTries(ctx, tries); err != nil {
		return err
	}
	m.sayf("deploying %s", s.Trial.To)
	return system.Deploy(ctx, s.deployments[booted].StateRoot, s.Trial.To.Commit, replaceArgs(args, m.Image.KernelArgs, next.KernelArgs))
}

// replaceArgs follows a change of the blueprint, and leaves what Ignition or an operator has set.
func replaceArgs(args, old, next []string) []string {
	args = slices.DeleteFunc(args, func(arg string) bool { return slices.Contains(old, arg) && !slices.Contains(next, arg) })
	for _, arg := range next {
		if !slices.Contains(old, arg) && !slices.Contains(args, arg) {
			args = append(args, arg)
		}
	}
	return args
}

// undo ends a trial on the old release. The counter goes after the deployment that it guards, and
// the record last.
func (m *Machine) undo(ctx context.Context, s *situation) (err error) {
	if s.deployments, err = m.system().Deployments(ctx); err != nil {
		return err
	}
	if s.deployed() {
		if err := m.system().Undeploy(ctx, 0); err != nil {
			return err
		}
	}
	if err := m.setTries(ctx, bootcount.None); err != nil {
		return err
	}
	s.Trial = nil
	return s.save(m.Root)
}

// deployed reports whether the release on trial is first in the menu, and not what runs.
func (s *situation) deployed() bool {
	return !s.deployments[0].Booted && s.deployments[0].Commit == s.Trial.To.Commit
}

// endTrial makes way for another release. A trial that waits only for the cluster's word gives way.
func (m *Machine) endTrial(ctx context.Context, s *situation) error {
	switch {
	case s.Trial == nil:
		return nil
	case !s.Trial.Boots || s.Trial.Failure != "" || s.running.Commit != s.Trial.To.Commit || s.running.Etcd != "":
		return fmt.Errorf("%s is still on trial: see 'journalctl -u imgbuild-judge'", s.Trial.To)
	}
	return m.keep(ctx, s)
}

// keep marks the boot good before it records the verdict, which is what lets a control plane migrate.
func (m *Machine) keep(ctx context.Context, s *situation) error {
	if err := m.setTries(ctx, bootcount.None); err != nil {
		return err
	}
	// Pruning first, so that nothing is fetched meanwhile. A failure costs only room.
	if err := m.prune(ctx); err != nil {
		m.sayf("cannot prune the old releases: %v", err)
	}
	s.keep()
	return s.save(m.Root)
}

func (m *Machine) prune(ctx context.Context) error {
	return errors.Join(m.system().Prune(ctx), os.RemoveAll(m.path(downloadDir)))
}
