package controlplane

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"imgbuild/firstboot/internal/controlplane/etcd"
	"imgbuild/firstboot/internal/controlplane/kubeadm"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
)

const (
	// apiStartTimeout suits an emulated machine that shares its cores.
	apiStartTimeout = 15 * time.Minute
	// longOutage is when the kubelet's back-off from restarting the API server begins to tell.
	longOutage = time.Minute
)

// member is for a machine that runs with its data, or starts a new cluster. It lasts until the pods are next halted.
type member struct {
	*parts
	versions     PodVersions
	turn         *turn
	settings     *settings
	certificates certificates
	membership   membership
	maintenance  maintenance

	// halts is the pods' count when this member began.
	halts int
	// serving says that the API is set up for the pods' versions, and reported that versions has been told so.
	serving, reported bool
	// served is the endpoint that the API is set up for.
	served string
	// unreadySince and noQuorumSince are zero while all is well.
	unreadySince, noQuorumSince time.Time
}

func newMember(p *parts, versions PodVersions) *member {
	turn := &turn{parts: p}
	return &member{
		parts: p, versions: versions, halts: p.pods.halts, turn: turn, settings: &settings{parts: p, turn: turn},
		certificates: certificates{parts: p, turn: turn}, membership: membership{parts: p},
		maintenance: maintenance{etcd: p.etcd, report: p.report, dataDir: p.path(string(etcd.DataDir))},
	}
}

func (m *member) step(ctx context.Context) error {
	placeErr := m.place.take(ctx)
	// The first time, this comes before any pod starts.
	if err := cmp.Or(m.membership.check(ctx, !m.noQuorumSince.IsZero()), placeErr); err != nil {
		return err
	}
	if err := m.certificates.renewBeforeStart(ctx); err != nil {
		return err
	}
	if m.spec.several() {
		if err := m.endpoint.Share(ctx, m.spec.Spec, m.place.local(), m.spec.pods); err != nil {
			return err
		}
	}
	if m.record.Good == nil {
		return m.startFirstTime(ctx)
	}
	if err := m.pods.start(ctx, m.pods.proven(), kubeadm.AllPods...); err != nil {
		return err
	}
	members, err := m.awaitQuorum(ctx)
	if err != nil {
		return err
	}
	// Before the API server, which may not start while etcd is full.
	m.maintenance.run(ctx, members, func() bool { return checkQuorumWithout(ctx, m.etcd) == nil && m.turn.take(ctx, members) == nil })
	if err := m.awaitAPI(ctx); err != nil {
		return err
	}
	if !m.serving || m.served != m.spec.Cluster.Endpoint {
		if err := m.serve(ctx, len(members)); err != nil {
			return err
		}
	}
	m.update(func() { m.keysInForce = true })
	if !m.reported && m.probes.controllerManager(ctx) == nil {
		m.reported = true
		m.versions.Serving(m.pods.image)
	}
	// Last, as those who join take it to mean that this machine has settled at its address.
	hasMoved := func(listed etcd.Member) bool { return listed.ID == m.record.Member && listed.Address() != m.place.own }
	if slices.ContainsFunc(members, hasMoved) {
		if err := m.etcd.Move(ctx, etcd.Local, m.record.Member, m.place.own); err != nil {
			return fmt.Errorf("cannot tell etcd this machine's address: %w", err)
		}
	}
	if err := m.certificates.renewInTurn(ctx, members); err != nil {
		return err
	}
	return m.settings.follow(ctx, members)
}

// awaitQuorum returns etcd's members once the local one can serve.
func (m *member) awaitQuorum(ctx context.Context) ([]etcd.Member, error) {
	list, err := m.etcd.Members(ctx, etcd.Local)
	if err != nil {
		m.noQuorumSince = cmp.Or(m.noQuorumSince, time.Now())
		switch {
		case m.spec.several() && m.record.Step == stepMember:
			return nil, waiting(problem.New("waits for etcd to have a quorum",
				"start the other control planes, or if most are lost run 'imgbuild cluster restore'"))
		case time.Since(m.noQuorumSince) > apiStartTimeout:
			return nil, problem.Errorf("etcd did not start (%w)", err).WithRemedy("see 'journalctl -u kubelet' and /var/log/pods")
		}
		return nil, busyf("waiting for etcd")
	}
	if list.Header.Member != m.record.Member {
		if err := m.save(func(r *record) { r.Cluster, r.Member = list.Header.Cluster, list.Header.Member }); err != nil {
			return nil, err
		}
	}
	since := m.noQuorumSince
	m.noQuorumSince = time.Time{}
	if !since.IsZero() && time.Since(since) > longOutage && m.record.Good != nil && m.machine.IsDown(ctx, m.name, kubeadm.APIServer) {
		// The API server has exited again and again. A new kubelet has no back-off to sit out.
		err = m.pods.kubelet.Restart(ctx)
	}
	return list.Members, err
}

func (m *member) awaitAPI(ctx context.Context) error {
	err := m.probes.apiServer(ctx, m.place.local())
	if err == nil {
		m.unreadySince = time.Time{}
		return nil
	}
	m.unreadySince = cmp.Or(m.unreadySince, time.Now())
	if time.Since(m.unreadySince) > apiStartTimeout {
		return problem.Errorf("the API server did not start (%w)", err).WithRemedy("see 'journalctl -u kubelet' and /var/log/pods")
	}
	return busyf("waiting for the API server on %s", m.place.local())
}

// serve does what is left once the API server is up, and starts the controller.
func (m *member) serve(ctx context.Context, members int) error {
	foundings, err := readFoundings(ctx, m.api, m.record.Replaced)
	if err != nil {
		return fmt.Errorf("cannot read the cluster's founding: %w", err)
	}
	if err := m.save(func(r *record) { r.Foundings, r.Replaced = foundings, nil }); err != nil {
		return err
	}
	if err := m.machine.NameFoundings(foundings); err != nil {
		return err
	}
	if err := m.pods.fillAPI(ctx, m.pods.proven()); err != nil {
		return err
	}
	if err := m.pods.publishAuthorities(ctx); err != nil {
		return fmt.Errorf("cannot publish the cluster's CAs: %w", err)
	}
	if m.record.Step == stepRestored {
		if err := m.settings.correctRestored(ctx); err != nil {
			return err
		}
	}
	if m.record.Step == stepBootstrapping {
		if err := m.markEncrypted(ctx); err != nil {
			return err
		}
	}
	if members == 1 && m.record.Step != stepBootstrapping {
		endOldLease(ctx, m.api)
	}
	if err := m.save(func(r *record) { r.Step = stepMember }); err != nil {
		return err
	}
	if _, err := fileio.Keep(m.path(clusterstate.ControllerNamePath), []byte(m.name), 0o644); err != nil {
		return err
	}
	if err := m.units.Start(ctx, clusterstate.ControllerUnit); err != nil {
		return err
	}
	m.serving, m.served = true, m.spec.Cluster.Endpoint
	if !m.isUp() {
		close(m.cameUp)
	}
	return nil
}

// startFirstTime is for a machine that has no Tuning that is known to work. It serves with the
// Spec's or not at all: without it, an API server might audit nothing, or store Secrets unencrypted.
func (m *member) startFirstTime(ctx context.Context) error {
	wanted := kubeadm.TuningOf(m.spec.Spec)
	if wanted.Digest() == wanted.BuiltIn().Digest() {
		m.setSpecResult("", "")
		return m.moveOn(func(r *record) { r.Good = &wanted })
	}
	// etcd runs in any case, since the others may need its vote.
	if err := m.pods.start(ctx, m.pods.proven(), kubeadm.Etcd); err != nil {
		return err
	}
	members, err := m.awaitQuorum(ctx)
	if err != nil {
		return err
	}
	return m.settings.tryFirst(ctx, wanted, len(members))
}
