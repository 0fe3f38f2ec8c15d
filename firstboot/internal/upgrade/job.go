package upgrade

import (
	"context"
	"errors"
	"fmt"
	"time"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/release"
	"imgbuild/internal/sys/backoff"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
)

// job is the work on one order or one stick.
type job struct {
	order   string
	fetched *move
	phase   clusterstate.Phase
	problem error
	delay   backoff.Backoff
	due     time.Time
}

// attempt repeats work that may yet succeed, with growing pauses.
func (f *Follower) attempt(ctx context.Context, work func() error) {
	j := &f.job
	if j.phase == clusterstate.PhaseFailed || time.Now().Before(j.due) {
		return
	}
	err := work()
	if ctx.Err() != nil {
		return
	}
	if _, refused := errors.AsType[Refusal](err); refused {
		j.phase = clusterstate.PhaseFailed
	} else if err != nil {
		j.delay.First, j.delay.Max = 4*time.Second, time.Minute
		j.due = time.Now().Add(j.delay.Next())
	}
	j.problem = err
}

func (f *Follower) carryOut(ctx context.Context, order clusterstate.Order) error {
	j := &f.job
	if f.now.running.Commit == order.Commit {
		j.phase = ""
		return nil
	}
	// Even with --retry, an order gets one try.
	if rejection, found := clusterstate.RejectionOf(order.Commit, f.now.Rejected); found && rejection.Order == order.ID {
		return Refuse(errors.New(rejection.String()))
	}
	if j.fetched == nil {
		f.enter(clusterstate.PhaseDownloading)
		mv, err := f.fetchFor(ctx, order)
		if err != nil {
			return err
		}
		j.fetched = &mv
	}
	if !order.Install {
		j.phase = clusterstate.PhaseDownloaded
		return nil
	}
	f.enter(clusterstate.PhaseDeploying)
	return f.install(ctx, *j.fetched)
}

func (f *Follower) fetchFor(ctx context.Context, order clusterstate.Order) (move, error) {
	mv := move{rollback: order.Rollback, order: order.ID, readyTimeout: order.ReadyTimeout}
	if order.Rollback {
		to, err := f.now.wayBack()
		if err == nil && to.Commit != order.Commit {
			err = Refuse(problem.Errorf("the release before on this node is %s, and not %s", to, order.Target).
				WithRemedy("run 'imgbuild upgrade rollback' again"))
		}
		return mv, err
	}
	source, err := release.ParseURL(string(order.URL))
	if err != nil {
		return mv, Refuse(err)
	}
	chosen, err := f.fetch(ctx, source, wish{sequence: order.Sequence, commit: order.Commit, retry: order.Retry, ordered: true})
	mv.to, mv.bootSize, mv.signed = chosen.OS(), chosen.BootSize, chosen
	return mv, err
}

// takeSticks installs only after the stick has been let go of, so it may be pulled by then.
func (f *Follower) takeSticks(ctx context.Context) {
	f.Sticks(ctx, func(device, dir string) {
		source := release.Source(dir + "/" + release.StickDir)
		if !fileio.Exists(string(source), release.IndexFile) {
			return
		}
		f.job = job{}
		f.enter(clusterstate.PhaseDownloading)
		chosen, err := f.fetch(ctx, source, wish{})
		switch f.job = (job{}); {
		case errors.Is(err, errRunsIt):
			f.sayf("this node runs %s, which is the one on %s", chosen, device)
		case err != nil:
			f.job = job{phase: clusterstate.PhaseFailed, problem: fmt.Errorf("the stick %s is refused: %w", device, err)}
		default:
			f.sayf("%s is on this node, and the stick may be taken out", chosen)
			f.job.fetched = &move{to: chosen.OS(), bootSize: chosen.BootSize, signed: chosen, readyTimeout: DefaultReadyTimeout}
		}
	})
	if f.job.fetched != nil {
		f.attempt(ctx, func() error {
			f.enter(clusterstate.PhaseDeploying)
			return f.install(ctx, *f.job.fetched)
		})
	}
}
