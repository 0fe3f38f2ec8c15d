package controlplane

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"imgbuild/firstboot/internal/controlplane/etcd"
	"imgbuild/firstboot/internal/controlplane/kubeadm"
	"imgbuild/internal/sys/backoff"
)

const (
	// trialTimeout bounds a start that neither works nor ends. A crash shows much sooner.
	trialTimeout = 8 * time.Minute
	// accessTimeout is how long a ready API server may refuse an admin.
	accessTimeout = 30 * time.Second
	// steadyTime is how long the controller manager has to stay up, as it answers before it has
	// started its controllers.
	steadyTime = 10 * time.Second
)

// trial runs the pods with settings that are not yet known to work.
type trial struct{ *parts }

// run starts the pods with wanted, and records how that went. It undoes nothing itself: the next
// step, like any boot, starts the pods with the Tuning that is recorded as good.
func (t trial) run(ctx context.Context, wanted kubeadm.Tuning, members int) error {
	t.say("trying the cluster's settings for the API server and the controller manager")
	// Clients stay with the others until this one has passed.
	if err := t.endpoint.Yield(ctx); err != nil {
		return err
	}
	settings := t.pods.settings(wanted)
	failure := t.tryAPIServer(ctx, settings)
	if failure == nil {
		failure = t.tryControllerManager(ctx, settings, members)
	}
	if failure == nil {
		t.setSpecResult("", "")
		t.report.Notice("kubeadm-config", t.machine.Upload(ctx, settings))
		return t.moveOn(func(r *record) { r.Good, r.Rejected = &wanted, rejection{} })
	}
	if _, err := t.etcd.Members(ctx, etcd.Local); err != nil {
		return err // It may be no fault of the settings.
	}
	outcome := "were rolled back"
	if t.record.Good == nil {
		outcome = "do not work"
	}
	why := fmt.Sprintf("the new settings for the API server and the controller manager %s (%v): %s", outcome, failure, settingsRemedy)
	return t.moveOn(func(r *record) { r.Rejected = rejection{wanted.Digest(), why} })
}

func (t trial) tryAPIServer(ctx context.Context, settings kubeadm.Settings) error {
	// The agent and the controller come by loopback, and everyone else by the machine's address.
	loopback := netip.AddrPortFrom(etcd.Local, t.spec.port)
	if err := t.tryPod(ctx, settings, kubeadm.APIServer, 0, func() error { return t.probes.apiServer(ctx, settings.Local) }); err != nil {
		return err
	}
	if err := backoff.Poll(ctx, accessTimeout, func() error { return t.probes.apiServer(ctx, loopback) }); err != nil {
		return err
	}
	err := backoff.Poll(ctx, accessTimeout, func() error {
		if err := t.pods.fillAPI(ctx, settings); err != nil {
			return err
		}
		return t.probes.adminAccess(ctx, settings.Local)
	})
	if err != nil {
		return fmt.Errorf("they would lock admins out: %w", err)
	}
	return nil
}

func (t trial) tryControllerManager(ctx context.Context, settings kubeadm.Settings, members int) error {
	if t.record.Good != nil && t.machine.Has(settings, kubeadm.ControllerManager) {
		return nil // The change is not to it.
	}
	if err := t.machine.Stop(ctx, t.name, kubeadm.ControllerManager); err != nil {
		return err
	}
	if members == 1 {
		endOldLease(ctx, t.api)
	}
	return t.tryPod(ctx, settings, kubeadm.ControllerManager, steadyTime, func() error { return t.probes.controllerManager(ctx) })
}

// tryPod starts a pod, and waits until check has succeeded for the time of steady.
func (t trial) tryPod(ctx context.Context, settings kubeadm.Settings, pod kubeadm.Pod, steady time.Duration, check func() error) error {
	checkCrashes := t.machine.WatchCrashes(t.name, pod)
	if err := t.pods.start(ctx, settings, pod); err != nil {
		return err
	}
	start := time.Now()
	for failed := start; backoff.Sleep(ctx, waitPause/2); {
		err := check()
		switch crashed := checkCrashes(); {
		case crashed != nil:
			return crashed
		case err == nil && time.Since(failed) >= steady:
			return nil
		case errors.Is(err, errNoProbes):
			return err
		case err != nil && time.Since(start) > trialTimeout:
			return fmt.Errorf("%s did not come up in %s: %w", pod, trialTimeout, err)
		case err != nil:
			failed = time.Now()
		}
	}
	return ctx.Err()
}
