package controlplane

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"imgbuild/firstboot/internal/controlplane/etcd"
	"imgbuild/firstboot/internal/controlplane/memberserver"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/api/revocationfile"
	"imgbuild/internal/text/problem"
)

// backend's functions run beside the supervisor, so they observe it or interrupt it.
func (s *supervisor) backend(revoker revoker) memberserver.Backend {
	return memberserver.Backend{
		Name:         func() string { return s.observe().name },
		Status:       s.statusWithFirstStart,
		Spec:         func() ([]byte, error) { return os.ReadFile(clusterspec.CurrentPath) },
		Revocations:  func() (clusterstate.Revocations, error) { return revocationfile.ReadAll("/") },
		Found:        s.obeyFound,
		RemoveMember: s.removeMember,
		Snapshot:     s.snapshot,
		Stage:        s.stage,
		Stop:         s.obeyStop,
		Restore:      s.obeyRestore,

		TakeFirstSpec:   s.takeFirstSpec,
		AddRevocations:  revoker.add,
		CheckNotRevoked: checkNotRevoked,
	}
}

func (s *supervisor) obeyFound(ctx context.Context) error {
	checkWaiting := func() error {
		if now := s.observe(); now.record.Step != stepWaiting {
			return problem.Errorf("%s is not waiting, but %s", now.name, now.phase()).WithRemedy("see 'imgbuild cluster status'")
		}
		return nil
	}
	if err := checkWaiting(); err != nil {
		return err
	}
	return s.interrupt(ctx, func(ctx context.Context) error {
		if err := checkWaiting(); err != nil {
			return err
		}
		err := s.takePlace(ctx)
		if err == nil {
			err = s.beginFounding(ctx, true, s.allHosts())
		}
		if err != nil {
			return fmt.Errorf("%s founds nothing: %w", s.name, err)
		}
		return nil
	})
}

func (s *supervisor) removeMember(ctx context.Context, removal memberapi.Removal) error {
	now := s.observe()
	list, err := s.etcd.Members(ctx, etcd.Local)
	if err != nil {
		return problem.Errorf("etcd on %s has no quorum, and so cannot change its members", now.name).
			WithRemedy("start the control planes that are off, or run 'imgbuild cluster restore'")
	}
	i := slices.IndexFunc(list.Members, func(m etcd.Member) bool { return now.spec.nameOf(m) == removal.Name })
	if i < 0 {
		return problem.Errorf("etcd has no member %.63q", removal.Name).WithRemedy("see 'imgbuild cluster status'")
	}
	leaving := list.Members[i]
	voters := slices.DeleteFunc(list.Members, func(m etcd.Member) bool { return m.Learner || m.ID == leaving.ID })
	up, down := sortByHealth(ctx, s.etcd, voters)
	switch {
	case len(voters) == 0:
		return problem.Errorf("%s is etcd's only member", removal.Name).WithRemedy("add others first")
	case len(up) <= len(voters)/2:
		return problem.Errorf("without %s etcd would lose its quorum, as %s is down", removal.Name, strings.Join(down, ", ")).
			WithRemedy("start or remove that first")
	}
	// Through one that stays, since a member that removes itself may exit before it answers.
	if err := s.etcd.Remove(ctx, up[0].Address(), leaving.ID); err != nil {
		return problem.Errorf("etcd does not remove %s (%w)", removal.Name, err).WithRemedy("try again when all members have been up for some seconds")
	}
	return nil
}

// sortByHealth returns the members that take part in the quorum, and the names of the others.
func sortByHealth(ctx context.Context, client *etcd.Client, members []etcd.Member) (up []etcd.Member, down []string) {
	failures := make([]error, len(members))
	var group sync.WaitGroup
	for i, member := range members {
		group.Go(func() { _, failures[i] = client.Members(ctx, member.Address()) })
	}
	group.Wait()
	for i, member := range members {
		if failures[i] == nil {
			up = append(up, member)
		} else {
			down = append(down, member.Name)
		}
	}
	return up, down
}
