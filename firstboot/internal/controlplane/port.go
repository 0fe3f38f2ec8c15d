package controlplane

import (
	"context"
	"fmt"
	"io"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"imgbuild/firstboot/internal/controlplane/etcd"
	"imgbuild/firstboot/internal/controlplane/memberserver"
	"imgbuild/firstboot/internal/host/address"
	"imgbuild/firstboot/internal/host/disk"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/api/revocationfile"
	"imgbuild/internal/text/problem"
)

// statusTimeout keeps a Status prompt when etcd or the API server hangs.
const statusTimeout = 3 * time.Second

// The subjects of the notices that a Status has as its Problems.
const (
	etcdSubject  = "etcd"
	rivalSubject = "second cluster"
)

// port answers the member port. It runs beside the loop, so it observes the loop or interrupts it.
type port struct{ *supervisor }

func (p port) backend(revoker revoker) memberserver.Backend {
	return memberserver.Backend{
		Name:         func() string { return p.observe().name },
		Status:       p.status,
		Spec:         func() ([]byte, error) { return os.ReadFile(p.path(clusterspec.CurrentPath)) },
		Revocations:  func() (clusterstate.Revocations, error) { return revocationfile.ReadAll(p.root) },
		Found:        p.bootstrap,
		RemoveMember: p.removeMember,
		Snapshot:     p.snapshot,
		Stage:        p.restorer.stage,
		Stop:         p.stop,
		Restore:      p.restore,

		TakeFirstSpec:   p.takeFirstSpec,
		AddRevocations:  revoker.add,
		Keys:            p.keyBackend(),
		Files:           memberserver.Files{Root: p.root, Name: func() string { return p.observe().name }, Folder: func() string { return p.observe().spec.BackupFolder() }},
		CheckNotRevoked: revoker.checkNotRevoked,
	}
}

func (p port) status(ctx context.Context) memberapi.Status {
	now := p.observe()
	virtual, ours := now.spec.VirtualIP()
	status := memberapi.Status{
		Name: now.name, Phase: now.phase(), Message: now.message, HeldData: now.record.HeldData, Listed: now.spec.names(),
		HoldsEndpoint: ours && address.IsLocal(virtual), SpecDigest: now.lastSpec, SpecProblem: now.specProblem,
		ClusterID: string(now.record.Cluster), Restored: now.record.Restored, Certificates: p.machine.Certificates(),
		AwaitsSettings: now.awaitsSettings(), Kubernetes: p.options.Versions.Wanted().Kubernetes, HasAddOns: true, LimitsAccess: true,
		TakesOrders: true, Foundings: now.record.Foundings,
		Keys: &memberapi.Keys{Encryption: now.keyring.Summary(), Authorities: p.authorities.Digest(), InForce: now.keysInForce},
	}
	if full := disk.Check(p.root); full.Found() {
		status.Problems = append(status.Problems, full.String())
	}
	if status.Phase != memberapi.Member {
		return status
	}
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	var group sync.WaitGroup
	group.Go(func() { status.Serving = p.probes.apiServer(ctx, netip.AddrPortFrom(etcd.Local, now.spec.port)) == nil })
	// What a member does not answer is left out.
	list, _ := p.etcd.KnownMembers(ctx, etcd.Local)
	leader, _ := p.etcd.Leader(ctx, etcd.Local)
	notices := p.report.Current().Notices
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

func (p port) snapshot(ctx context.Context, out io.Writer) error {
	switch now := p.observe(); now.record.Step {
	case stepMember:
		if _, err := p.etcd.KnownMembers(ctx, etcd.Local); err == nil {
			return p.etcd.Snapshot(ctx, out)
		}
		return p.data.Snapshot(out)
	case stepStopped:
		return p.data.Snapshot(out)
	default:
		return problem.Errorf("%s is %s, and so has no data that counts", now.name, now.phase()).WithRemedy("ask another control plane")
	}
}

func (p port) stop(ctx context.Context) error { return p.interrupt(ctx, p.restorer.stop) }

func (p port) restore(ctx context.Context, restore memberapi.Restore) error {
	if now := p.observe(); now.record.Step != stepStopped {
		return problem.Errorf("%s is not stopped", now.name).WithRemedy("run 'imgbuild cluster restore' again")
	}
	return p.interrupt(ctx, func(ctx context.Context) error { return p.restorer.begin(ctx, restore) })
}

func (p port) bootstrap(ctx context.Context) error {
	checkWaiting := func() error {
		if now := p.observe(); now.record.Step != stepWaiting {
			return problem.Errorf("%s is not waiting, but %s", now.name, now.phase()).WithRemedy("see 'imgbuild cluster status'")
		}
		return nil
	}
	if err := checkWaiting(); err != nil {
		return err
	}
	return p.interrupt(ctx, func(ctx context.Context) error {
		if err := checkWaiting(); err != nil {
			return err
		}
		err := p.place.take(ctx)
		if err == nil {
			err = p.bootstrapper.begin(ctx, true, p.allHosts())
		}
		if err != nil {
			return fmt.Errorf("%s founds nothing: %w", p.name, err)
		}
		return nil
	})
}

// takeFirstSpec is the operator's way to correct the settings while no API server runs.
func (p port) takeFirstSpec(ctx context.Context, encoded []byte) error {
	whole, err := clusterspec.Decode(encoded)
	if err != nil {
		return err
	}
	refusal := problem.Errorf("%s does not wait for settings", p.observe().name).WithRemedy("run 'imgbuild cluster apply' again")
	if !p.observe().awaitsSettings() {
		return refusal
	}
	return p.interrupt(ctx, func(context.Context) error {
		if !p.awaitsSettings() {
			return refusal
		}
		return p.currentMember().settings.storeFirst(whole, encoded)
	})
}

func (p port) removeMember(ctx context.Context, removal memberapi.Removal) error {
	now := p.observe()
	list, err := p.etcd.Members(ctx, etcd.Local)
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
	up, down := sortByHealth(ctx, p.etcd, voters)
	switch {
	case len(voters) == 0:
		return problem.Errorf("%s is etcd's only member", removal.Name).WithRemedy("add others first")
	case len(up) <= len(voters)/2:
		return problem.Errorf("without %s etcd would lose its quorum, as %s is down", removal.Name, strings.Join(down, ", ")).
			WithRemedy("start or remove that first")
	}
	// Through one that stays, since a member that removes itself may exit before it answers.
	if err := p.etcd.Remove(ctx, up[0].Address(), leaving.ID); err != nil {
		return problem.Errorf("etcd does not remove %s (%w)", removal.Name, err).WithRemedy("try again when all members have been up for some seconds")
	}
	return nil
}
