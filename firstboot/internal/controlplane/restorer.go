package controlplane

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/api/revocationfile"
	"imgbuild/internal/text/problem"
)

// restorer replaces etcd's data with a snapshot.
type restorer struct {
	*parts
	// staging is held while the staged snapshot is written or used.
	staging sync.Mutex
}

// stage is safe beside the loop.
func (r *restorer) stage(ctx context.Context, snapshot io.Reader) error {
	if !r.staging.TryLock() {
		return problem.New("another snapshot is being sent or restored", "try again when that has ended")
	}
	defer r.staging.Unlock()
	return r.data.Stage(ctx, snapshot)
}

// stop keeps the control plane down, also over a reboot, until begin.
func (r *restorer) stop(ctx context.Context) error {
	if err := r.save(func(next *record) { next.Step = stepStopped }); err != nil {
		return err
	}
	return r.pods.halt(ctx)
}

// begin stores the order. The machine with the snapshot restores it, and the others join that one.
func (r *restorer) begin(ctx context.Context, restore memberapi.Restore) error {
	switch err := r.place.take(ctx); {
	case err != nil:
		return err
	case r.record.Step != stepStopped:
		return problem.Errorf("%s has its order already", r.name).WithRemedy("let one restore run at a time")
	case restore.From == r.name && !r.data.HasStaged():
		return problem.Errorf("%s has no snapshot", r.name).WithRemedy("run 'imgbuild cluster restore' again")
	case restore.From != r.name && !slices.Contains(r.spec.names(), restore.From):
		return problem.Errorf("%s does not list %.63q as a control plane", r.name, restore.From).WithRemedy("re-image it from the present inventory")
	}
	if _, err := revocationfile.Add(r.path(clusterstate.RevocationsPath), restore.Revocations); err != nil {
		return err
	}
	if restore.From == r.name {
		return r.save(func(next *record) {
			replaced := union(next.Replaced, next.Foundings)
			next.begin(stepRestoring)
			next.Etcd.Token, next.Replaced, next.Restored = rand.Text(), replaced, max(next.Restored, restore.Time)
		})
	}
	if err := r.pods.startOver(ctx, restore.From); !errors.Is(err, errAgain) {
		return err
	}
	return nil
}

// step is the next step of the machine that has the snapshot.
func (r *restorer) step(ctx context.Context) error {
	r.staging.Lock()
	defer r.staging.Unlock()
	if err := r.pods.halt(ctx); err != nil {
		return err
	}
	if err := r.place.take(ctx); err != nil {
		return err
	}
	r.say("restoring etcd from the snapshot")
	// The clock puts this restore after one that only a silent machine remembers.
	mark := max(r.record.Restored+1, time.Now().Unix())
	for _, peer := range r.peers.ask(ctx, r.listedHosts()).answers {
		mark = max(mark, peer.Restored+1)
	}
	if err := r.data.Restore(ctx, r.name, r.place.own, r.record.Etcd.Token, time.Unix(mark, 0)); err != nil {
		return problem.Errorf("cannot restore the snapshot (%w), and the former data is kept", err).WithRemedy("run 'imgbuild cluster restore' again")
	}
	if err := r.save(func(next *record) { next.Step, next.Restored = stepRestored, mark }); err != nil {
		return err
	}
	r.report.Notice("removing the staged snapshot", r.data.DropStaged())
	return errAgain
}
