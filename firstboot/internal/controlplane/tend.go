package controlplane

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"imgbuild/firstboot/internal/controlplane/etcd"
	"imgbuild/firstboot/internal/controlplane/kubeadm"
	"imgbuild/firstboot/internal/host/nodefile"
	"imgbuild/firstboot/internal/host/systemd"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/text/problem"
)

const (
	// apiStartTimeout suits an emulated machine that shares its cores.
	apiStartTimeout = 15 * time.Minute
	// longOutage is when the kubelet's back-off from restarting the API server begins to tell.
	longOutage = time.Minute
)

// running is what the supervisor knows of its pods since it last halted them.
type running struct {
	halted, serving bool
	// unreadySince and noQuorumSince are zero while all is well.
	unreadySince, noQuorumSince time.Time
	// checked is when the peers were last asked whether this machine still belongs.
	checked time.Time
}

// tend is the step of a machine that runs with its data, or founds the cluster.
func (s *supervisor) tend(ctx context.Context) error {
	placeErr := s.takePlace(ctx)
	// The first time, this comes before any pod starts.
	if err := cmp.Or(s.checkStanding(ctx), placeErr); err != nil {
		return err
	}
	if err := s.renewBeforeStart(ctx); err != nil {
		return err
	}
	if s.spec.several() {
		if err := s.endpoint.Share(ctx, s.spec.Spec, s.local(), s.spec.pods); err != nil {
			return err
		}
	}
	if s.record.Good == nil {
		return s.startFirstTime(ctx)
	}
	if err := s.startPods(ctx, s.proven(), kubeadm.AllPods...); err != nil {
		return err
	}
	members, err := s.awaitQuorum(ctx)
	if err != nil {
		return err
	}
	// Before the API server, which may not start while etcd is full.
	s.maintenance.run(ctx, members, func() bool { return CheckQuorumWithout(ctx) == nil && s.takeTurn(ctx, members) == nil })
	if err := s.awaitAPI(ctx); err != nil {
		return err
	}
	if !s.running.serving {
		if err := s.serve(ctx, len(members)); err != nil {
			return err
		}
	}
	s.reportImage(ctx)
	// Last, as those who join take it to mean that this machine has settled at its address.
	if slices.ContainsFunc(members, func(m etcd.Member) bool { return m.ID == s.record.Member && m.Address() != s.own }) {
		if err := s.etcd.Move(ctx, etcd.Local, s.record.Member, s.own); err != nil {
			return fmt.Errorf("cannot tell etcd this machine's address: %w", err)
		}
	}
	if err := s.renewInTurn(ctx, members); err != nil {
		return err
	}
	return s.follow(ctx, members)
}

func (s *supervisor) startPods(ctx context.Context, settings kubeadm.Settings, pods ...kubeadm.Pod) error {
	s.running.halted = false
	if !s.machine.HasCredentials(settings) {
		s.say(status.Joining, "making the control plane's certificates and static pods")
	}
	// An API server must never start with the name of a founding whose data it no longer has.
	if err := s.machine.NameFoundings(s.record.Foundings); err != nil {
		return err
	}
	err := s.machine.Start(ctx, settings, pods...)
	if err == nil { // The certificate may be a new one.
		err = s.machine.NameFoundings(s.record.Foundings)
	}
	if err == nil && !s.kubeletStarted {
		err = s.options.StartKubelet(ctx)
		s.kubeletStarted = err == nil
	}
	// A kubelet that has never reached an API server lets go of no pod, and so would not start
	// the one that takes its place.
	if err == nil && s.machine.Stopped {
		err = systemd.Manager{}.Restart(ctx, kubelet.Unit)
		s.machine.Stopped = err != nil
	}
	return err
}

// awaitQuorum returns etcd's members once the local one can serve.
func (s *supervisor) awaitQuorum(ctx context.Context) ([]etcd.Member, error) {
	r := &s.running
	list, err := s.etcd.Members(ctx, etcd.Local)
	if err != nil {
		r.noQuorumSince = cmp.Or(r.noQuorumSince, time.Now())
		switch {
		case s.spec.several() && s.record.Step == stepMember:
			return nil, waiting(problem.New("waits for etcd to have a quorum",
				"start the other control planes, or if most are lost run 'imgbuild cluster restore'"))
		case time.Since(r.noQuorumSince) > apiStartTimeout:
			return nil, problem.Errorf("etcd did not start (%w)", err).WithRemedy("see 'journalctl -u kubelet' and /var/log/pods")
		}
		return nil, busyf("waiting for etcd")
	}
	if list.Header.Member != s.record.Member {
		if err := s.save(func(r *record) { r.Cluster, r.Member = list.Header.Cluster, list.Header.Member }); err != nil {
			return nil, err
		}
	}
	since := r.noQuorumSince
	r.noQuorumSince = time.Time{}
	if !since.IsZero() && time.Since(since) > longOutage && s.record.Good != nil && s.machine.IsDown(ctx, s.name, kubeadm.APIServer) {
		// The API server has exited again and again. A new kubelet has no back-off to sit out.
		err = systemd.Manager{}.Restart(ctx, kubelet.Unit)
	}
	return list.Members, err
}

func (s *supervisor) awaitAPI(ctx context.Context) error {
	r := &s.running
	err := s.checker.check(ctx, s.local())
	if err == nil {
		r.unreadySince = time.Time{}
		return nil
	}
	if r.unreadySince = cmp.Or(r.unreadySince, time.Now()); time.Since(r.unreadySince) > apiStartTimeout {
		return problem.Errorf("the API server did not start (%w)", err).WithRemedy("see 'journalctl -u kubelet' and /var/log/pods")
	}
	return busyf("waiting for the API server on %s", s.local())
}

// serve does what is left once the API server is up, and starts the controller.
func (s *supervisor) serve(ctx context.Context, members int) error {
	foundings, err := readFoundings(ctx, s.api, s.record.Replaced)
	if err != nil {
		return fmt.Errorf("cannot read the cluster's founding: %w", err)
	}
	if err := s.save(func(r *record) { r.Foundings, r.Replaced = foundings, nil }); err != nil {
		return err
	}
	if err := s.machine.NameFoundings(foundings); err != nil {
		return err
	}
	if err := s.fillAPI(ctx, s.proven()); err != nil {
		return err
	}
	if s.record.Step == stepRestored {
		if err := s.correctRestoredSpec(ctx); err != nil {
			return err
		}
	}
	if members == 1 && s.record.Step != stepFounding {
		s.endOldLease(ctx)
	}
	if err := s.save(func(r *record) { r.Step = stepMember }); err != nil {
		return err
	}
	if _, err := nodefile.Keep(clusterstate.ControllerNamePath, []byte(s.name), 0o644); err != nil {
		return err
	}
	if err := (systemd.Manager{}).Start(ctx, clusterstate.ControllerUnit); err != nil {
		return err
	}
	s.running.serving = true
	if !s.up {
		s.up = true
		close(s.cameUp)
	}
	return nil
}

// halt returns once nothing of the control plane runs but the member port.
func (s *supervisor) halt(ctx context.Context) error {
	if s.running.halted {
		return nil
	}
	s.running = running{}
	s.rollout = rollout{mayHaveTurn: true}
	s.update(func() { s.dealtWith, s.specProblem = "", "" })
	err := errors.Join(s.endpoint.Yield(ctx), systemd.Manager{}.Stop(ctx, clusterstate.ControllerUnit), s.machine.Stop(ctx, s.name, kubeadm.AllPods...))
	s.running.halted = err == nil
	return err
}
