package upgrade

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/release"
	"imgbuild/internal/text/problem"
)

// choose returns the release to take, if it is signed, newer and for this node.
func (m *Machine) choose(s *situation, index release.Index, w wish) (release.Signed, error) {
	if w.sequence > index.Newest() || index.Newest() == 0 {
		return release.Signed{}, problem.Errorf("the repository has no release %d yet", max(w.sequence, 1)).WithRemedy("copy it again")
	}
	asOf := cmp.Or(w.sequence, index.Newest())
	chosen, found := index.For(s.running, asOf)
	if !found { // The nearest one tells why it does not fit.
		chosen = index.Releases[0]
		for _, other := range index.Releases {
			if other.Sequence <= asOf && (other.Role == s.running.Role || chosen.Role != s.running.Role) {
				chosen = other
			}
		}
	}
	if err := m.verify(chosen); err != nil {
		return chosen, Refuse(err)
	}
	if w.commit != "" && w.commit != chosen.Commit {
		return chosen, Refuse(problem.Errorf("%s is another commit in this repository than in the plan", chosen).
			WithRemedy("give 'imgbuild upgrade apply' the --url of its --repo"))
	}
	if err := m.learnNumber(s, index); err != nil {
		return chosen, err
	}
	if chosen.Commit == s.running.Commit {
		return chosen, errRunsIt
	}
	if err := chosen.CheckFollows(s.running); err != nil {
		return chosen, Refuse(err)
	}
	if m.Sealed != nil {
		if err := chosen.CheckSealedWith(m.Sealed.KeyID); err != nil {
			return chosen, Refuse(err)
		}
	}
	return chosen, Refuse(w.checkNotRejected(s, chosen.Commit))
}

// learnNumber keeps the number of a commit that came on an image, so that no older index can hide it later.
func (m *Machine) learnNumber(s *situation, index release.Index) error {
	index.Releases = slices.DeleteFunc(slices.Clone(index.Releases), func(other release.Signed) bool {
		return other.Commit != s.running.Commit || m.verify(other) != nil
	})
	numbered := s.running.Numbered(index)
	if numbered.Sequence == s.running.Sequence {
		return nil
	}
	if s.Running.Commit != numbered.Commit {
		s.Previous = release.OS{}
	}
	s.running, s.Running = numbered, numbered
	return s.save(m.Root)
}

func (w wish) checkNotRejected(s *situation, commit string) error {
	rejection, found := clusterstate.RejectionOf(commit, s.Rejected)
	if !found || w.retry || w.ordered && rejection.ByOperator {
		return nil
	}
	return problem.Errorf("%s", rejection).WithRemedy("make a new release, or give --retry")
}

// DefaultReadyTimeout is a new release's time to be as well as the old one.
const DefaultReadyTimeout = 10 * time.Minute

// Request is an upgrade that an operator asks for at the node itself.
type Request struct {
	Source release.Source
	// Sequence is 0 for the newest release.
	Sequence                                int
	Rollback, Retry, KeepPods, DownloadOnly bool
	ReadyTimeout                            time.Duration
}

// Do carries out a request with no controller. Unless there is nothing to install, it ends by asking
// for the reboot.
func (m *Machine) Do(ctx context.Context, request Request) error {
	mv := move{rollback: request.Rollback, keepPods: request.KeepPods, readyTimeout: request.ReadyTimeout}
	if request.Rollback {
		if err := m.checkUpgradable(); err != nil {
			return errors.New("this node has nothing to go back to, as " + err.Error())
		}
		return m.install(ctx, mv)
	}
	chosen, err := m.fetch(ctx, request.Source, wish{sequence: request.Sequence, retry: request.Retry, ordered: true})
	switch {
	case errors.Is(err, errRunsIt):
		m.sayf("this node runs %s already", chosen)
		return nil
	case err != nil:
		return err
	case request.DownloadOnly:
		m.sayf("%s is on this node, and the same command without --download-only installs it", chosen)
		return nil
	}
	mv.to, mv.bootSize, mv.signed = chosen.OS(), chosen.BootSize, chosen
	return m.install(ctx, mv)
}
