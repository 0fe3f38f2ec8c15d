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
	"imgbuild/internal/kube/skew"
	"imgbuild/internal/text/problem"
)

// learnerTimeout is how long a learner whose machine is silent may keep others from joining.
const learnerTimeout = 2 * time.Minute

// joiner adds the machine to the etcd of a cluster that serves.
type joiner struct {
	*parts
	// blocker is the learner that this machine waits for.
	blocker     etcd.ID
	blockerSeen time.Time
}

// begin has the machine added to etcd as a learner. etcd takes one at a time, and a learner
// has no vote, so a join that fails costs the cluster nothing.
func (j *joiner) begin(ctx context.Context, host string, sponsor memberapi.Status) error {
	row, _ := j.spec.Inventory.Named(sponsor.Name)
	via := row.Address.Addr()
	if via.String() != host {
		return waitingf("waits for %s to answer at its own address", sponsor.Name)
	}
	if err := j.machine.MakeCredentials(ctx, j.pods.proven()); err != nil {
		return err
	}
	list, err := j.etcd.Members(ctx, via)
	if err != nil {
		return waitingf("waits for etcd on %s to answer", sponsor.Name)
	}
	if err := j.checkVersions(ctx, via, sponsor); err != nil {
		return err
	}
	if err := j.takeKeyringOf(ctx, host, sponsor); err != nil {
		return err
	}
	if err := j.removeBlockers(ctx, via, list.Members); err != nil {
		return err
	}
	list, err = j.etcd.AddLearner(ctx, via, j.place.own)
	if errors.Is(err, etcd.ErrUnhealthy) {
		return waiting(problem.New("waits until all of etcd's members are up, as it takes no new one before",
			"start those that are off, or run 'imgbuild cluster remove-member' on one that is lost"))
	} else if err != nil {
		return waitingf("waits for its turn to join etcd (%v)", err)
	}
	i := slices.IndexFunc(list.Members, func(m etcd.Member) bool { return m.Address() == j.place.own })
	if i < 0 {
		return errors.New("etcd does not list the learner that it has just added")
	}
	return j.moveOn(func(r *record) {
		r.begin(stepJoining)
		r.Cluster, r.Member, r.Restored = list.Header.Cluster, list.Members[i].ID, sponsor.Restored
		r.Etcd.Members = j.initialCluster(list.Members)
	})
}

// checkVersions keeps an image that was built without the cluster's lock away from its data.
func (j *joiner) checkVersions(ctx context.Context, via netip.Addr, sponsor memberapi.Status) error {
	theirs, err := j.etcd.Version(ctx, via)
	if err != nil {
		return waitingf("waits for etcd on %s to answer", sponsor.Name)
	}
	const remedy = "install it again from an image that is built with the cluster's lock, or with its kubernetes.version"
	own := j.pods.image
	if skew.MinorOf(theirs) != skew.MinorOf(own.EtcdTag) {
		return waiting(problem.Errorf("cannot join with etcd %s, as %s has %s", skew.MinorOf(own.EtcdTag), sponsor.Name, skew.MinorOf(theirs)).WithRemedy(remedy))
	}
	if skew.Check([]skew.Node{{Version: own.Kubernetes}, {Version: sponsor.Kubernetes}}, nil) != nil {
		return waiting(problem.Errorf("cannot join with Kubernetes %s, as %s has %s", own.Kubernetes, sponsor.Name, sponsor.Kubernetes).WithRemedy(remedy))
	}
	return nil
}

// removeBlockers returns nil when none of the members is in the way of a new one.
func (j *joiner) removeBlockers(ctx context.Context, via netip.Addr, members []etcd.Member) error {
	own, _ := j.spec.Inventory.Named(j.name)
	for _, member := range members {
		if member.Name != j.name && member.Address() != j.place.own {
			continue
		}
		// The member is dead, as this machine has its address. But a name alone is too easily
		// given to the wrong machine.
		if sure := member.Name == j.name && (own.HasHardware() || j.record.HeldData); !sure && !member.Learner {
			return waiting(problem.Errorf("waits for its place in etcd, which still has a member %s", j.spec.nameOf(member)).
				WithRemedy("if that machine is gone or this is its new disk, run 'imgbuild cluster remove-member %s'", j.spec.nameOf(member)))
		}
		if err := j.etcd.Remove(ctx, via, member.ID); err != nil {
			return waitingf("waits for etcd to let go of its former self (%v)", err)
		}
		return errAgain
	}
	for _, member := range members {
		name := j.spec.nameOf(member)
		if member.Learner {
			return j.awaitLearner(ctx, via, member)
		}
		if row, _ := j.spec.Inventory.Named(name); row.Address.Addr() != member.Address() {
			return waitingf("waits for %s to move to its address in the inventory", name)
		}
	}
	return nil
}

// awaitLearner removes a learner whose machine has gone. If that comes back, it begins again.
func (j *joiner) awaitLearner(ctx context.Context, via netip.Addr, learner etcd.Member) error {
	if j.blocker != learner.ID || len(j.peers.ask(ctx, []string{learner.Address().String()}).answers) > 0 {
		j.blocker, j.blockerSeen = learner.ID, time.Now()
	}
	if time.Since(j.blockerSeen) > learnerTimeout {
		// It may have got its vote since the list was read.
		list, err := j.etcd.Members(ctx, via)
		if err == nil && slices.ContainsFunc(list.Members, func(m etcd.Member) bool { return m.ID == learner.ID && m.Learner }) {
			return cmp.Or(j.etcd.Remove(ctx, via, learner.ID), errAgain)
		}
	}
	return waitingf("waits for %s to finish joining", j.spec.nameOf(learner))
}

func (j *joiner) initialCluster(members []etcd.Member) string {
	var entries []string
	for _, member := range members {
		entries = append(entries, j.spec.nameOf(member)+"="+etcd.PeerURL(member.Address()))
	}
	return strings.Join(slices.Sorted(slices.Values(entries)), ",")
}

// step runs etcd alone until it has a vote. An API server on a learner would only crash,
// and then sit out the kubelet's back-off.
func (j *joiner) step(ctx context.Context) error {
	if err := j.place.take(ctx); err != nil {
		return err
	}
	// Before asking: after a power cut, the others may need this vote for their quorum.
	if err := j.pods.start(ctx, j.pods.proven(), kubeadm.Etcd); err != nil {
		return err
	}
	via, list, err := j.askForMembers(ctx)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(list.Members, func(m etcd.Member) bool { return m.ID == j.record.Member })
	switch {
	case i < 0 || list.Header.Cluster != j.record.Cluster:
		return j.pods.startOver(ctx, "")
	case !list.Members[i].Learner:
		return j.moveOn(func(r *record) { r.Step = stepMember })
	case !j.data.Exists() && j.initialCluster(list.Members) != j.record.Etcd.Members:
		return j.moveOn(func(r *record) { r.Etcd.Members = j.initialCluster(list.Members) })
	case list.Members[i].Name == "" || j.etcd.Promote(ctx, via, j.record.Member) != nil:
		return busyf("copying the cluster's data, as a learner in etcd")
	}
	return errAgain
}

// askForMembers returns what the first peer with a quorum says.
func (j *joiner) askForMembers(ctx context.Context) (netip.Addr, etcd.Membership, error) {
	for _, row := range j.spec.Inventory {
		if row.Name == j.name {
			continue
		}
		if list, err := j.etcd.Members(ctx, row.Address.Addr()); err == nil {
			return row.Address.Addr(), list, nil
		}
	}
	return netip.Addr{}, etcd.Membership{}, waiting(problem.New("waits for etcd to have a quorum, to finish joining", "start the other control planes"))
}
