package controlplane

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"imgbuild/firstboot/internal/controlplane/etcd"
	"imgbuild/firstboot/internal/host/address"
	"imgbuild/firstboot/internal/host/disk"
	"imgbuild/internal/api/memberapi"
)

// glanceTimeout keeps a Status prompt when etcd or the API server hangs.
const glanceTimeout = 3 * time.Second

// The subjects of the notices that a Status has as its Problems.
const (
	etcdSubject  = "etcd"
	rivalSubject = "second cluster"
)

func (f facts) phase() memberapi.Phase {
	switch f.record.Step {
	case stepFounding, stepRestoring, stepRestored:
		return memberapi.Founding
	case stepJoining:
		return memberapi.Joining
	case stepMember:
		return memberapi.Member
	case stepStopped:
		return memberapi.Stopped
	case stepRemoved:
		return memberapi.Removed
	}
	if f.founding {
		return memberapi.Founding
	}
	return memberapi.Waiting
}

func (s *supervisor) status(ctx context.Context) memberapi.Status {
	now := s.observe()
	virtual, ours := now.spec.VirtualIP()
	status := memberapi.Status{
		Name: now.name, Phase: now.phase(), Message: now.message, HeldData: now.record.HeldData, Listed: now.spec.names(),
		HoldsEndpoint: ours && address.IsLocal(virtual), SpecDigest: now.dealtWith, SpecProblem: now.specProblem,
		ClusterID: string(now.record.Cluster), Restored: now.record.Restored, Certificates: s.machine.Certificates(),
	}
	if full := disk.Check("/"); full.Found() {
		status.Problems = append(status.Problems, full.String())
	}
	if status.Phase != memberapi.Member {
		return status
	}
	ctx, cancel := context.WithTimeout(ctx, glanceTimeout)
	defer cancel()
	var group sync.WaitGroup
	group.Go(func() { status.Serving = CheckAPI(ctx, netip.AddrPortFrom(etcd.Local, now.spec.port)) == nil })
	// What a member does not answer is left out.
	list, _ := s.etcd.KnownMembers(ctx, etcd.Local)
	leader, _ := s.etcd.Leader(ctx, etcd.Local)
	notices := s.options.Report.Current().Notices
	for _, subject := range []string{etcdSubject, rivalSubject} {
		if notices[subject] != "" {
			status.Problems = append(status.Problems, notices[subject])
		}
	}
	for _, member := range list.Members {
		status.Etcd = append(status.Etcd, memberapi.EtcdMember{
			Name: now.spec.nameOf(member), PeerURL: etcd.PeerURL(member.Address()), Learner: member.Learner, Leader: member.ID == leader})
	}
	group.Wait()
	return status
}
