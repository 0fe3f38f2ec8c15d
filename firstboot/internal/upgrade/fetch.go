package upgrade

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"imgbuild/internal/api/release"
	"imgbuild/internal/sys/blockdev"
	"imgbuild/internal/text/problem"
)

// spareRoom is left free beside what a release takes, for ostree's and the filesystem's own data.
const spareRoom = 16 << 20

// wish says which release of a repository is wanted, and on whose word.
type wish struct {
	// sequence is 0 for the newest. commit, if set, has to be the release's.
	sequence int
	commit   string
	// retry takes a release that has failed here, and ordered one that an operator went back from.
	retry, ordered bool
}

// errRunsIt says that there is nothing to do.
var errRunsIt = errors.New("this node runs that release already")

// fetch checks a release and brings its commit into ostree's repository.
func (m *Machine) fetch(ctx context.Context, source release.Source, w wish) (chosen release.Signed, err error) {
	if err := m.checkUpgradable(); err != nil {
		return chosen, Refuse(fmt.Errorf("this node takes no upgrade, as %w", err))
	}
	index, err := source.Index(ctx)
	if _, damaged := errors.AsType[release.Damage](err); damaged || errors.Is(err, fs.ErrNotExist) {
		return chosen, Refuse(err)
	} else if err != nil {
		return chosen, err
	}
	err = m.locked(ctx, func(s *situation) error {
		if chosen, err = m.choose(s, index, w); err != nil {
			return err
		}
		if err := s.checkTrialGivesWay(); err != nil || s.Fetched == chosen.Commit {
			return err
		}
		if err := m.bring(ctx, s, source, chosen.Release); err != nil {
			return err
		}
		if err := m.checkCommit(ctx, chosen); err != nil {
			return Refuse(err)
		}
		if err := m.system().Keep(ctx, chosen.Commit); err != nil {
			return err
		}
		if err := m.stageBootImage(ctx, source, chosen.Release); err != nil {
			return err
		}
		s.Fetched = chosen.Commit
		return s.save(m.Root)
	})
	return chosen, err
}

// bring takes the delta from a commit that is deployed here, and else the single objects.
func (m *Machine) bring(ctx context.Context, s *situation, source release.Source, r release.Release) error {
	if s.deployments.Has(r.Commit) {
		return nil
	}
	delta, found := r.DeltaFrom(s.running.Commit)
	for _, other := range s.deployments {
		if !found {
			delta, found = r.DeltaFrom(other.Commit)
		}
	}
	if !found {
		return m.pull(ctx, s, source, r)
	}
	file, err := m.download(ctx, source, r, delta)
	if err != nil {
		return err
	}
	m.sayf("unpacking %s", r)
	if err := m.system().ApplyDelta(ctx, file); err != nil {
		return Refuse(fmt.Errorf("cannot unpack %s: %w", r, err))
	}
	return os.Remove(file)
}

func (m *Machine) pull(ctx context.Context, s *situation, source release.Source, r release.Release) error {
	probe, _, err := source.Open(ctx, release.CommitPath(r.Commit), 0)
	if errors.Is(err, fs.ErrNotExist) {
		return Refuse(problem.Errorf("%s has no delta from %s, which this node runs", r, s.running).WithRemedy("write the stick with --whole"))
	} else if err != nil {
		return err
	}
	if err := errors.Join(probe.Close(), m.checkRoom(r, r.Whole.Room)); err != nil {
		return err
	}
	address := string(source)
	if !source.IsURL() {
		dir, _ := filepath.Abs(address)
		address = (&url.URL{Scheme: "file", Path: dir}).String()
	}
	m.sayf("fetching the files of %s, at most %s, since it has no delta from %s", r, blockdev.Size(r.Whole.Download), s.running)
	if err = m.system().Pull(ctx, address, r.Commit); err != nil && !source.IsURL() {
		return Refuse(problem.Errorf("the files of %s are damaged or missing (%w)", r, err).WithRemedy("copy the repository again"))
	}
	return err
}

// checkCommit holds the commit itself to its signature and its statement.
func (m *Machine) checkCommit(ctx context.Context, r release.Signed) error {
	object, err := m.system().CommitObject(r.Commit)
	if err != nil || !ed25519.Verify(r.Key, object, r.CommitSignature) {
		return problem.Errorf("the commit of %s lacks its signature", r).WithRemedy("make the release again")
	}
	image, err := m.system().Image(ctx, r.Commit)
	if err != nil {
		return fmt.Errorf("cannot read the description in %s: %w", r, err)
	}
	if image.Role != r.Role || image.Kubernetes != r.Kubernetes || image.EtcdTag != r.Etcd {
		return problem.Errorf("the commit of %s is a %s with Kubernetes %s, which is not what was signed", r, image.Role, image.Kubernetes).
			WithRemedy("make the release again")
	}
	return nil
}

func (m *Machine) checkRoom(r release.Release, needed int64) error {
	return errors.Join(m.checkFree(r.String(), "boot", r.BootSize), m.checkFree(r.String(), "ostree", needed))
}

func (m *Machine) checkFree(what, dir string, needed int64) error {
	var stat unix.Statfs_t
	if err := unix.Statfs(m.path(dir), &stat); err != nil {
		return fmt.Errorf("/%s: %w", dir, err)
	}
	if free := int64(stat.Bavail) * stat.Bsize; free < needed+spareRoom {
		return Refuse(problem.Errorf("%s needs %s in /%s, which has %s free", what, blockdev.Size(needed+spareRoom), dir, blockdev.Size(free)).
			WithRemedy("make room there"))
	}
	return nil
}
