package controlplane

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"slices"
	"time"

	"imgbuild/firstboot/internal/controlplane/etcd"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/api/revocationfile"
	"imgbuild/internal/text/problem"
)

func (s *supervisor) snapshot(ctx context.Context, out io.Writer) error {
	switch now := s.observe(); now.record.Step {
	case stepMember:
		if _, err := s.etcd.KnownMembers(ctx, etcd.Local); err == nil {
			return s.etcd.Snapshot(ctx, out)
		}
		return etcd.DataDir.Snapshot(out)
	case stepStopped:
		return etcd.DataDir.Snapshot(out)
	default:
		return problem.Errorf("%s is %s, and so has no data that counts", now.name, now.phase()).WithRemedy("ask another control plane")
	}
}

func (s *supervisor) stage(ctx context.Context, snapshot io.Reader) error {
	if !s.staging.TryLock() {
		return problem.New("another snapshot is being sent or restored", "try again when that has ended")
	}
	defer s.staging.Unlock()
	return etcd.DataDir.Stage(ctx, snapshot)
}

func (s *supervisor) obeyStop(ctx context.Context) error {
	return s.interrupt(ctx, func(ctx context.Context) error {
		if err := s.save(func(r *record) { r.Step = stepStopped }); err != nil {
			return err
		}
		return s.halt(ctx)
	})
}

func (s *supervisor) obeyRestore(ctx context.Context, restore memberapi.Restore) error {
	if now := s.observe(); now.record.Step != stepStopped {
		return problem.Errorf("%s is not stopped", now.name).WithRemedy("run 'imgbuild cluster restore' again")
	}
	return s.interrupt(ctx, func(ctx context.Context) error {
		switch err := s.takePlace(ctx); {
		case err != nil:
			return err
		case s.record.Step != stepStopped:
			return problem.Errorf("%s has its order already", s.name).WithRemedy("let one restore run at a time")
		case restore.From == s.name && !etcd.DataDir.HasStaged():
			return problem.Errorf("%s has no snapshot", s.name).WithRemedy("run 'imgbuild cluster restore' again")
		case restore.From != s.name && !slices.Contains(s.spec.names(), restore.From):
			return problem.Errorf("%s does not list %.63q as a control plane", s.name, restore.From).WithRemedy("re-image it from the present inventory")
		}
		if _, err := revocationfile.Add(clusterstate.RevocationsPath, restore.Revocations); err != nil {
			return err
		}
		if restore.From == s.name {
			return s.save(func(r *record) {
				replaced := union(r.Replaced, r.Foundings)
				r.begin(stepRestoring)
				r.Etcd.Token, r.Replaced, r.Restored = rand.Text(), replaced, max(r.Restored, restore.Time)
			})
		}
		if err := s.startOver(ctx, restore.From); !errors.Is(err, errAgain) {
			return err
		}
		return nil
	})
}

// restoreData is the step of the machine that has the snapshot.
func (s *supervisor) restoreData(ctx context.Context) error {
	s.staging.Lock()
	defer s.staging.Unlock()
	if err := s.halt(ctx); err != nil {
		return err
	}
	if err := s.takePlace(ctx); err != nil {
		return err
	}
	s.say(status.Joining, "restoring etcd from the snapshot")
	// The clock puts this restore after one that only a silent machine remembers.
	mark := max(s.record.Restored+1, time.Now().Unix())
	for _, peer := range s.ask(ctx, s.listedHosts()).answers {
		mark = max(mark, peer.Restored+1)
	}
	if err := etcd.DataDir.Restore(ctx, s.name, s.own, s.record.Etcd.Token, time.Unix(mark, 0)); err != nil {
		return problem.Errorf("cannot restore the snapshot (%w), and the former data is kept", err).WithRemedy("run 'imgbuild cluster restore' again")
	}
	if err := s.save(func(r *record) { r.Step, r.Restored = stepRestored, mark }); err != nil {
		return err
	}
	s.options.Report.Notice("removing the staged snapshot", etcd.DataDir.DropStaged())
	return errAgain
}

// correctRestoredSpec lists the control planes of today in the snapshot's Spec, which may be
// from when there were fewer or others.
func (s *supervisor) correctRestoredSpec(ctx context.Context) error {
	stored, found, err := s.fetchSpec(ctx)
	if err != nil || !found {
		return err
	}
	// One that cannot be read is reported when it is followed, and the next apply replaces it.
	if old, err := clusterspec.Decode(stored.Data[clusterstate.SpecKey]); err == nil {
		if corrected := withControlPlanesOf(s.spec, old); corrected.Digest() != old.Digest() {
			return s.replaceSpec(ctx, stored, corrected)
		}
	}
	return nil
}
