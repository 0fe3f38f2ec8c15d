package controlplane

import (
	"context"
	"errors"
	"time"

	"imgbuild/firstboot/internal/controlplane/etcd"
	"imgbuild/firstboot/internal/controlplane/kubeadm"
	"imgbuild/internal/text/problem"
)

// renewalInterval is the time between two looks at the certificates.
const renewalInterval = 15 * time.Second

// certificates renews those of the static pods.
type certificates struct {
	*parts
	turn *turn

	// checked is by the wall clock, so that a step of the clock brings the next check.
	checked time.Time
	need    kubeadm.Need
}

// renewBeforeStart has certificates made again that no longer work, or that are due while no pod runs yet.
func (c *certificates) renewBeforeStart(ctx context.Context) error {
	now := time.Now().Round(0)
	if now.Sub(c.checked).Abs() > renewalInterval {
		c.checked, c.need = now, c.machine.Need(now)
	}
	var invalidCA error
	if c.need == kubeadm.NeedCA {
		invalidCA = problem.New("a CA of the cluster is not valid at this date, so none can be renewed", "check the clock")
	}
	c.report.Notice("certificates", invalidCA)
	if c.need == kubeadm.NeedNow || c.need == kubeadm.NeedSoon && !c.pods.kubeletStarted && c.machine.IsDown(ctx, c.name, kubeadm.Etcd) {
		return c.renew()
	}
	return nil
}

// renewInTurn is for a control plane that serves. Its pods restart, so one does it at a time.
func (c *certificates) renewInTurn(ctx context.Context, members []etcd.Member) error {
	if c.need != kubeadm.NeedSoon {
		return nil
	}
	// A peer that is off holds no turn, and the quorum would go with this one's etcd.
	if err := checkQuorumWithout(ctx, c.etcd); err != nil {
		return nil //nolint:nilerr // there are months to go, and a lapse is renewed regardless
	}
	if err := c.turn.take(ctx, members); err != nil {
		return err
	}
	if err := errors.Join(c.endpoint.Yield(ctx), c.renew()); err != nil {
		return err
	}
	return errAgain
}

func (c *certificates) renew() error {
	c.report.Say("Certificates: renewing the control plane's")
	c.need = kubeadm.NeedNothing
	return c.machine.Outdate()
}
