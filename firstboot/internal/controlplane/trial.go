package controlplane

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"imgbuild/firstboot/internal/backoff"
	"imgbuild/firstboot/internal/controlplane/etcd"
	"imgbuild/firstboot/internal/controlplane/kubeadm"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/clustertls"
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

// try runs the pods with wanted, and records how that went. It undoes nothing itself: the next
// step, like any boot, starts the pods with the Tuning that is recorded as good.
func (s *supervisor) try(ctx context.Context, wanted kubeadm.Tuning, members int) error {
	s.say(status.Joining, "trying the cluster's settings for the API server and the controller manager")
	// Clients stay with the others until this one has passed.
	if err := s.endpoint.Yield(ctx); err != nil {
		return err
	}
	settings := s.settings(wanted)
	failure := s.tryAPIServer(ctx, settings)
	if failure == nil {
		failure = s.tryControllerManager(ctx, settings, members)
	}
	if failure == nil {
		s.update(func() { s.dealtWith, s.specProblem = "", "" })
		s.options.Report.Notice("kubeadm-config", s.machine.Upload(ctx, settings))
		return s.moveOn(func(r *record) { r.Good, r.Rejected = &wanted, rejection{} })
	}
	if _, err := s.etcd.Members(ctx, etcd.Local); err != nil {
		return err // It may be no fault of the settings.
	}
	outcome := "were rolled back"
	if s.record.Good == nil {
		outcome = "do not work"
	}
	problem := fmt.Sprintf("the new settings for the API server and the controller manager %s (%v): "+
		"correct cluster.toml, and run 'imgbuild cluster apply'", outcome, failure)
	return s.moveOn(func(r *record) { r.Rejected = rejection{wanted.Digest(), problem} })
}

func (s *supervisor) tryAPIServer(ctx context.Context, settings kubeadm.Settings) error {
	// The agent and the controller come by loopback, and everyone else by the machine's address.
	loopback := netip.AddrPortFrom(etcd.Local, s.spec.port)
	if err := s.tryPod(ctx, settings, kubeadm.APIServer, 0, func() error { return CheckAPI(ctx, settings.Local) }); err != nil {
		return err
	}
	if err := backoff.Poll(ctx, accessTimeout, func() error { return CheckAPI(ctx, loopback) }); err != nil {
		return err
	}
	admin, err := connect(s.authority, clustertls.Admins, settings.Local)
	if err != nil {
		return err
	}
	defer admin.Close()
	// An admin has to be able to do what 'imgbuild cluster apply' does.
	err = backoff.Poll(ctx, accessTimeout, func() error {
		if err := s.fillAPI(ctx, settings); err != nil {
			return err
		}
		if err := admin.Get(ctx, specSecret, &struct{}{}); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
		return admin.CheckMayWriteSecrets(ctx)
	})
	if err != nil {
		return fmt.Errorf("they would lock admins out: %w", err)
	}
	return nil
}

func (s *supervisor) tryControllerManager(ctx context.Context, settings kubeadm.Settings, members int) error {
	if s.record.Good != nil && s.machine.Has(settings, kubeadm.ControllerManager) {
		return nil // The change is not to it.
	}
	if err := s.machine.Stop(ctx, s.name, kubeadm.ControllerManager); err != nil {
		return err
	}
	if members == 1 {
		s.endOldLease(ctx)
	}
	return s.tryPod(ctx, settings, kubeadm.ControllerManager, steadyTime, func() error { return checkControllerManager(ctx) })
}

// tryPod starts a pod, and waits until check has succeeded for the time of steady.
func (s *supervisor) tryPod(ctx context.Context, settings kubeadm.Settings, pod kubeadm.Pod, steady time.Duration, check func() error) error {
	crashes := s.machine.WatchCrashes(s.name, pod)
	if err := s.startPods(ctx, settings, pod); err != nil {
		return err
	}
	start := time.Now()
	for failed := start; backoff.Sleep(ctx, waitPause/2); {
		err := check()
		switch crashed := crashes.Check(); {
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
