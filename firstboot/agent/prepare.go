package agent

import (
	"context"
	"errors"

	"imgbuild/firstboot/internal/cni"
	"imgbuild/firstboot/internal/images"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/status"
)

// triesBeforeGoingOn is how often a part of the preparation may hold up the kubelet.
const triesBeforeGoingOn = 3

// prepare brings /var in step with the OS, while the sources are being watched.
func (a *agent) prepare(ctx context.Context) error {
	_, err := kubelet.LoadIdentity(a.root)
	a.watch(ctx, err != nil && !a.isControlPlane())
	a.bootLabels = a.readBootLabels()
	a.insist(ctx, "CNI programs", func(bool) error { return cni.SyncPrograms(a.root) })
	a.insist(ctx, "container images", func(first bool) error {
		return images.Sync(ctx, a.root, a.host.Run, a.image.Containers, func(name string) {
			if first {
				a.report.Set(status.Starting, "importing %s", name)
			}
		})
	})
	if !a.state.NameFixed {
		// A stick that is already plugged in may name the node, whoever brings the credential,
		// and its own goes before the fleet key.
		select {
		case <-a.search.watcher.Scanned():
		case <-ctx.Done():
		}
	}
	return nil
}

// prepareOnly is for a node that something else joins, and so runs without the agent.
func (a *agent) prepareOnly(ctx context.Context) error {
	defer a.report.Close()
	if err := a.load(ctx); err != nil {
		return err
	}
	return errors.Join(cni.SyncPrograms(a.root), images.Sync(ctx, a.root, a.host.Run, a.image.Containers, func(string) {}))
}

// insist repeats work until it succeeds, but after a few tries in the background: a full
// disk must not keep the kubelet, which could free it, from starting.
func (a *agent) insist(ctx context.Context, subject string, work func(first bool) error) {
	goOn := make(chan struct{})
	a.background.Go(func() {
		delay := a.newBackoff()
		for try := 1; ; try++ {
			err := work(try == 1)
			if ctx.Err() == nil {
				a.report.Notice(subject, err)
			}
			if try == triesBeforeGoingOn || err == nil && try < triesBeforeGoingOn {
				close(goOn)
			}
			if err == nil || !delay.Wait(ctx) {
				return
			}
		}
	})
	select {
	case <-goOn:
	case <-ctx.Done():
	}
}
