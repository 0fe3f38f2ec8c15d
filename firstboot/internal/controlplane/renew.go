package controlplane

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"k8s.io/client-go/util/cert"

	"imgbuild/firstboot/internal/controlplane/etcd"
	"imgbuild/firstboot/internal/controlplane/kubeadm"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
)

// renewalInterval is the time between two looks at the certificates.
const renewalInterval = 15 * time.Second

type renewal struct {
	// looked is by the wall clock, so that a step of it brings the next look.
	looked time.Time
	need   kubeadm.Need
}

// haltOnBadClock stops the control plane while guard fails. A controller manager that ran on would sign at that date.
func haltOnBadClock(ctx context.Context, guard, halt func(context.Context) error) error {
	if err := guard(ctx); err != nil {
		return cmp.Or(halt(ctx), waitingf("%v", err))
	}
	return nil
}

// renewBeforeStart has certificates made again that no longer work, or that are due while no pod runs yet.
func (s *supervisor) renewBeforeStart(ctx context.Context) error {
	r, now := &s.renewal, time.Now().Round(0)
	if now.Sub(r.looked).Abs() > renewalInterval {
		r.looked, r.need = now, s.machine.Need(now)
	}
	var invalidCA error
	if r.need == kubeadm.NeedCA {
		invalidCA = problem.New("a CA of the cluster is not valid at this date, so none can be renewed", "check the clock")
	}
	s.options.Report.Notice("certificates", invalidCA)
	if r.need == kubeadm.NeedNow || r.need == kubeadm.NeedSoon && !s.kubeletStarted && s.machine.IsDown(ctx, s.name, kubeadm.Etcd) {
		return s.renew()
	}
	return nil
}

// renewInTurn is for a control plane that serves. Its pods restart, so one does it at a time.
func (s *supervisor) renewInTurn(ctx context.Context, members []etcd.Member) error {
	if s.renewal.need != kubeadm.NeedSoon {
		return nil
	}
	// A peer that is off holds no turn, and the quorum would go with this one's etcd.
	if err := CheckQuorumWithout(ctx); err != nil {
		return nil //nolint:nilerr // there are months to go, and a lapse is renewed regardless
	}
	if err := s.takeTurn(ctx, members); err != nil {
		return err
	}
	if err := errors.Join(s.endpoint.Yield(ctx), s.renew()); err != nil {
		return err
	}
	return errAgain
}

func (s *supervisor) renew() error {
	s.options.Report.Say("Certificates: renewing the control plane's")
	s.renewal.need = kubeadm.NeedNothing
	return s.machine.Outdate()
}

// LastRan returns the latest time that a control plane's files know to have passed. It is zero on a worker.
func LastRan(root string) (last time.Time) {
	if data := dataUnder(root); data.Exists() {
		last = data.LastWritten()
	}
	if cas, err := cert.CertsFromFile(filepath.Join(root, kubelet.CAPath)); err == nil && specText(root) != nil && cas[0].NotBefore.After(last) {
		last = cas[0].NotBefore
	}
	return last
}

// HasPeers reports whether the machine under root is listed as one of several control planes.
func HasPeers(root string) bool {
	whole, err := clusterspec.Decode(specText(root))
	return err == nil && len(whole.Inventory.ControlPlanes()) > 1
}

func specText(root string) []byte {
	text, err := os.ReadFile(filepath.Join(root, clusterspec.CurrentPath))
	if err != nil {
		text, _ = os.ReadFile(filepath.Join(root, clusterspec.SeedPath)) // A worker has neither.
	}
	return text
}
