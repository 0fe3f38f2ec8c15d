package upgrade

import (
	"context"
	"errors"
	"os"

	"imgbuild/internal/osimage/bootcount"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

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

// checkTrialGivesWay passes if another release may come. Only a worker's trial that waits for nothing
// but its cluster gives way.
func (s *situation) checkTrialGivesWay() error {
	if t := s.Trial; t != nil && (!t.Boots || t.Failure != "" || s.running.Commit != t.To.Commit || s.running.Role == nodeconfig.ControlPlane) {
		return problem.Errorf("%s is still on trial", t.To).WithRemedy("see 'journalctl -u imgbuild-judge'")
	}
	return nil
}

// endTrial keeps the release of such a trial, since it is what the next one falls back on.
func (m *Machine) endTrial(ctx context.Context, s *situation) error {
	if s.Trial == nil {
		return nil
	}
	return m.keep(ctx, s)
}

// keep marks the boot good before it records the verdict, which is what lets a control plane migrate.
func (m *Machine) keep(ctx context.Context, s *situation) error {
	if err := m.setTries(ctx, bootcount.None); err != nil {
		return err
	}
	s.keep()
	// A failure costs only room.
	if err := m.prune(ctx, s); err != nil {
		m.sayf("cannot prune the old releases: %v", err)
	}
	return s.save(m.Root)
}

func (m *Machine) prune(ctx context.Context, s *situation) error {
	var err error
	if s.Fetched == "" {
		err = os.RemoveAll(m.path(bootImageDir))
	}
	return errors.Join(err, m.system().Prune(ctx, s.Fetched), os.RemoveAll(m.path(downloadDir)))
}
