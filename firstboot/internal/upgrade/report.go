package upgrade

import (
	"context"
	"errors"
	"fmt"
	"time"

	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/sys/fileio"
)

// enter reports a phase before its work begins.
func (f *Follower) enter(phase clusterstate.Phase) {
	f.job.phase = phase
	f.publish(f.describe())
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.entered = time.Now()
}

func (f *Follower) refresh(ctx context.Context) (err error) {
	if text := fileio.Text(f.Root, RecordPath); f.now == nil || text != f.recordText {
		if f.now, err = f.look(ctx); err != nil {
			return err
		}
		f.recordText = text
	}
	report := f.describe()
	f.publish(report)
	f.Notice("release", f.standing(report))
	var problem error
	if report.Problem != "" {
		problem = errors.New(report.Problem)
	}
	f.Notice("upgrade", problem)
	return nil
}

func (f *Follower) describe() clusterstate.NodeRelease {
	s := f.now
	report := clusterstate.NodeRelease{Running: s.running, Previous: s.previous(), Rejected: s.Rejected, Order: f.job.order, Phase: f.job.phase}
	report.Keys, report.NeedsKeys = f.keyIDs(), f.needsKeys()
	switch {
	case s.Trial != nil && (!s.Trial.Boots || f.job.phase == ""):
		report.Phase = clusterstate.PhaseOnTrial
	case f.migrating() && f.job.phase == "":
		report.Phase = clusterstate.PhaseMigrating
	case f.job.problem != nil:
		report.Problem = status.OneLine(f.job.problem.Error())
	}
	return report
}

// standing is for the console.
func (f *Follower) standing(report clusterstate.NodeRelease) error {
	rejection, setBack := report.LastRejection()
	switch s := f.now; {
	case s.Trial != nil && s.Trial.Failure != "":
		return fmt.Errorf("going back from %s, as %s", s.Trial.To, s.Trial.Failure)
	case s.Trial != nil && s.Trial.To.Commit == s.running.Commit:
		return fmt.Errorf("%s is on trial", s.running)
	case s.Trial != nil:
	case f.migrating():
		return fmt.Errorf("%s is kept, and the static pods are being brought to it", s.running)
	case setBack:
		return errors.New(rejection.String())
	}
	return nil
}

func (f *Follower) publish(report clusterstate.NodeRelease) {
	report.Version = clusterstate.Version
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.report, f.entered = report, time.Time{}
}
