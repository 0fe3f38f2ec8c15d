package controlplane

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"imgbuild/firstboot/internal/controlplane/etcd"
	"imgbuild/firstboot/internal/controlplane/kubeadm"
	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/text/problem"
)

// learnerPatience is how long a learner whose machine is silent may keep others from joining.
const learnerPatience = 2 * time.Minute

// blocker is the learner that this machine waits for.
type blocker struct {
	id        etcd.ID
	lastHeard time.Time
}

// beginJoin has the machine added to etcd as a learner. etcd takes one at a time, and a learner
// has no vote, so a join that fails costs the cluster nothing.
func (s *supervisor) beginJoin(ctx context.Context, host string, sponsor memberapi.Status) error {
	row, _ := s.spec.Inventory.Named(sponsor.Name)
	via := row.Address.Addr()
	if via.String() != host {
		return waitingf("waits for %s to answer at its own address", sponsor.Name)
	}
	if err := s.machine.MakeCredentials(ctx, s.proven()); err != nil {
		return err
	}
	list, err := s.etcd.Members(ctx, via)
	if err != nil {
		return waitingf("waits for etcd on %s to answer", sponsor.Name)
	}
	if err := s.clearWay(ctx, via, list.Members); err != nil {
		return err
	}
	list, err = s.etcd.AddLearner(ctx, via, s.own)
	if errors.Is(err, etcd.ErrUnhealthy) {
		return waiting(problem.New("waits until all of etcd's members are up, as it takes no new one before",
			"start those that are off, or run 'imgbuild cluster remove-member' on one that is lost"))
	} else if err != nil {
		return waitingf("waits for its turn to join etcd (%v)", err)
	}
	i := slices.IndexFunc(list.Members, func(m etcd.Member) bool { return m.Address() == s.own })
	if i < 0 {
		return errors.New("etcd does not list the learner that it has just added")
	}
	return s.moveOn(func(r *record) {
		r.begin(stepJoining)
		r.Cluster, r.Member, r.Restored = list.Header.Cluster, list.Members[i].ID, sponsor.Restored
		r.Etcd.Members = s.initialCluster(list.Members)
	})
}

// clearWay returns nil when none of the members is in the way of a new one.
func (s *supervisor) clearWay(ctx context.Context, via netip.Addr, members []etcd.Member) error {
	own, _ := s.spec.Inventory.Named(s.name)
	for _, member := range members {
		if member.Name != s.name && member.Address() != s.own {
			continue
		}
		// The member is dead, as this machine has its address. But a name alone is too easily
		// given to the wrong machine.
		if sure := member.Name == s.name && (own.HasHardware() || s.record.HeldData); !sure && !member.Learner {
			return waiting(problem.Errorf("waits for its place in etcd, which still has a member %s", s.spec.nameOf(member)).
				WithRemedy("if that machine is gone or this is its new disk, run 'imgbuild cluster remove-member %s'", s.spec.nameOf(member)))
		}
		if err := s.etcd.Remove(ctx, via, member.ID); err != nil {
			return waitingf("waits for etcd to let go of its former self (%v)", err)
		}
		return errAgain
	}
	for _, member := range members {
		name := s.spec.nameOf(member)
		if member.Learner {
			return s.outwait(ctx, via, member)
		}
		if row, _ := s.spec.Inventory.Named(name); row.Address.Addr() != member.Address() {
			return waitingf("waits for %s to move to its address in the inventory", name)
		}
	}
	return nil
}

// outwait removes a learner whose machine has gone. If that comes back, it begins again.
func (s *supervisor) outwait(ctx context.Context, via netip.Addr, learner etcd.Member) error {
	if s.blocker.id != learner.ID || len(s.ask(ctx, []string{learner.Address().String()}).answers) > 0 {
		s.blocker = blocker{learner.ID, time.Now()}
	}
	if time.Since(s.blocker.lastHeard) > learnerPatience {
		// It may have got its vote since the list was read.
		if list, err := s.etcd.Members(ctx, via); err == nil && slices.ContainsFunc(list.Members, func(m etcd.Member) bool { return m.ID == learner.ID && m.Learner }) {
			return cmp.Or(s.etcd.Remove(ctx, via, learner.ID), errAgain)
		}
	}
	return waitingf("waits for %s to finish joining", s.spec.nameOf(learner))
}

func (s *supervisor) initialCluster(members []etcd.Member) string {
	var entries []string
	for _, member := range members {
		entries = append(entries, s.spec.nameOf(member)+"="+etcd.PeerURL(member.Address()))
	}
	return strings.Join(slices.Sorted(slices.Values(entries)), ",")
}

// finishJoin runs etcd alone until it has a vote. An API server on a learner would only crash,
// and then sit out the kubelet's back-off.
func (s *supervisor) finishJoin(ctx context.Context) error {
	if err := s.takePlace(ctx); err != nil {
		return err
	}
	// Before asking: after a power cut, the others may need this vote for their quorum.
	if err := s.startPods(ctx, s.proven(), kubeadm.Etcd); err != nil {
		return err
	}
	via, list, err := s.askForMembers(ctx)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(list.Members, func(m etcd.Member) bool { return m.ID == s.record.Member })
	switch {
	case i < 0 || list.Header.Cluster != s.record.Cluster:
		return s.startOver(ctx, "")
	case !list.Members[i].Learner:
		return s.moveOn(func(r *record) { r.Step = stepMember })
	case !etcd.DataDir.Exists() && s.initialCluster(list.Members) != s.record.Etcd.Members:
		return s.moveOn(func(r *record) { r.Etcd.Members = s.initialCluster(list.Members) })
	case list.Members[i].Name == "" || s.etcd.Promote(ctx, via, s.record.Member) != nil:
		return busyf("copying the cluster's data, as a learner in etcd")
	}
	return errAgain
}

// askForMembers returns what the first peer with a quorum says.
func (s *supervisor) askForMembers(ctx context.Context) (netip.Addr, etcd.Membership, error) {
	for _, row := range s.spec.Inventory {
		if row.Name == s.name {
			continue
		}
		if list, err := s.etcd.Members(ctx, row.Address.Addr()); err == nil {
			return row.Address.Addr(), list, nil
		}
	}
	return netip.Addr{}, etcd.Membership{}, waiting(problem.New("waits for etcd to have a quorum, to finish joining", "start the other control planes"))
}
