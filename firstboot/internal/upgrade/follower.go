package upgrade

import (
	"context"
	"errors"
	"sync"
	"time"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/release"
	"imgbuild/internal/sys/backoff"
)

const (
	followInterval = 2 * time.Second
	underWayTime   = 150 * time.Second
)

// Follower is the agent's part: it takes the controller's orders and the releases on sticks, and
// keeps the node's report.
type Follower struct {
	*Machine
	// Sticks calls visit with the top folder of each medium that has been plugged in since the last call.
	Sticks func(ctx context.Context, visit func(device, dir string))
	// Migrated reports whether a control plane's static pods are those of its OS. It is nil on a worker.
	Migrated func() bool
	// Tidy removes the container images of other releases.
	Tidy func(context.Context) error
	// Notice is told what people should know, by subject, and nil when that is over.
	Notice func(subject string, err error)

	mutex  sync.Mutex
	order  clusterstate.Order
	cancel context.CancelFunc
	report clusterstate.NodeRelease
	// entered is when the work of the report's phase began, and zero between two tries.
	entered time.Time

	// now is as of recordText, which saves running ostree at each look.
	now        *situation
	recordText string
	job        job
	// loadersTried is when it last looked at the ESP's boot loaders.
	loadersTried time.Time
}

// Obey takes the Node's order, which may be empty. A change ends a download that is under way.
func (f *Follower) Obey(text string) {
	var order clusterstate.Order
	var err error
	if text != "" {
		if order, err = clusterstate.Decode[clusterstate.Order](text); err == nil && (order.ID == "" || !release.IsDigest(order.Commit)) {
			err = errors.New("it names no commit")
		}
	}
	f.Notice("the order to upgrade", err)
	if err != nil {
		order = clusterstate.Order{}
	}
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if order.ID != f.order.ID && f.order.ID != "" && f.cancel != nil {
		f.cancel()
	}
	f.order = order
}

// Report returns what the Node should say, or "" if that is not known yet. busy says that it may change soon.
func (f *Follower) Report() (text string, busy bool) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.report.Version == 0 {
		return "", false
	}
	report := f.report
	// A try that has outlasted every timeout is getting on, whatever ended the one before.
	if !f.entered.IsZero() && time.Since(f.entered) > underWayTime {
		report.Problem = ""
	}
	return clusterstate.Encode(report), f.order.ID != ""
}

// Run returns when ctx ends, or at once on a node that takes no upgrade.
func (f *Follower) Run(ctx context.Context) {
	if err := f.checkUpgradable(); err != nil {
		f.publish(clusterstate.NodeRelease{Fixed: err.Error()})
		return
	}
	for {
		if err := f.step(ctx); ctx.Err() == nil {
			f.Notice("releases", err)
		}
		if !backoff.Sleep(ctx, followInterval) {
			return
		}
	}
}

// loadersInterval spares the ESP, while an update of the boot loaders fails.
const loadersInterval = 6 * time.Hour

func (f *Follower) step(ctx context.Context) error {
	// Only the order's own work ends when it is taken back, which it is just as the tidying begins.
	ordered, cancel := context.WithCancel(ctx)
	defer cancel()
	f.mutex.Lock()
	order := f.order
	f.cancel = cancel
	f.mutex.Unlock()
	if order.ID != f.job.order {
		f.job = job{order: order.ID}
	}
	if err := f.refresh(ctx); err != nil {
		if _, refused := errors.AsType[Refusal](err); refused {
			f.publish(clusterstate.NodeRelease{Fixed: err.Error()})
		}
		return err
	}
	switch s := f.now; {
	case s.Trial != nil && s.Trial.BootID == f.bootID():
		return f.lockedIfFree(ctx, func(s *situation) error {
			if s.Trial == nil {
				return nil
			}
			return f.finishInstall(ctx, s)
		})
	case s.Trial != nil && !s.Trial.Boots:
		return nil
	case f.migrating(): // It still takes orders and sticks, as it may never end.
	case s.Trial == nil && (s.CleanupDue || s.Cordoned):
		if err := f.lockedIfFree(ctx, func(s *situation) error { return f.tidy(ctx, s) }); err != nil {
			f.Notice("tidying up after the upgrade", err)
		}
	}
	if time.Since(f.loadersTried) > loadersInterval && f.hasLoadersToOffer(f.now) {
		f.Notice("the boot loaders", f.lockedIfFree(ctx, func(s *situation) error {
			f.loadersTried = time.Now()
			return f.updateLoaders(ctx, s)
		}))
	}
	if order.ID != "" {
		f.attempt(ordered, func() error { return f.carryOut(ordered, order) })
	} else {
		f.takeSticks(ctx)
	}
	return f.refresh(ctx)
}

// lockedIfFree passes over work that the holder of the lock is doing anyway.
func (f *Follower) lockedIfFree(ctx context.Context, work func(*situation) error) error {
	if err := f.locked(ctx, work); !errors.Is(err, errBusy) {
		return err
	}
	return nil
}

func (f *Follower) migrating() bool { return f.now.CleanupDue && f.Migrated != nil && !f.Migrated() }

func (f *Follower) tidy(ctx context.Context, s *situation) error {
	if s.Trial != nil {
		return nil
	}
	if s.CleanupDue {
		// It is tried once: what is left costs only room.
		f.Notice("old container images", f.Tidy(ctx))
		s.CleanupDue = false
		if err := s.save(f.Root); err != nil {
			return err
		}
	}
	err := f.reopen(ctx, s)
	if err == nil {
		f.Notice("tidying up after the upgrade", nil)
	}
	return err
}
