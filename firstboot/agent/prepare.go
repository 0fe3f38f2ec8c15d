package agent

import (
	"context"
	"errors"
	"sync"
	"time"

	"imgbuild/firstboot/internal/backoff"
	"imgbuild/firstboot/internal/host/images"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/nodesync/cni"
	"imgbuild/firstboot/internal/status"
)

// triesBeforeGoingOn is how often a part of the preparation may hold up the kubelet.
const triesBeforeGoingOn = 3

// headStartTicks is how long the kubelet waits for what only pods need.
const headStartTicks = 3

// imageTicks is the time between two looks for an image that somebody has removed.
const imageTicks = 120

// prepare brings /var in step with the OS, while the sources are being watched.
func (a *agent) prepare(ctx context.Context) error {
	_, err := kubelet.LoadIdentity(a.root)
	a.watch(ctx, err != nil && !a.isControlPlane())
	a.bootLabels = a.readBootLabels()
	// A quick machine has all in place before its first pod. A slow one starts its kubelet meanwhile.
	headStart, cancel := context.WithTimeout(ctx, headStartTicks*a.patientTick)
	defer cancel()
	programs := a.insist(ctx, "CNI programs", 0, func(bool) error { return cni.SyncPrograms(a.root) })
	urgent, urgentDone := context.WithCancel(ctx)
	var imported bool
	controlPlane := a.isControlPlane()
	all := a.insist(ctx, "container images", imageTicks*a.tick, func(first bool) error {
		err := images.Sync(ctx, a.root, a.host.Run, a.image.Containers, func(name string, isUrgent bool) {
			switch {
			case imported:
				a.report.Say("Images: " + name + " is missing, and is imported again")
			case !isUrgent:
				urgentDone()
			case first && controlPlane: // It has the status line meanwhile.
				a.report.Say("Images: importing " + name)
			case first:
				a.report.Set(status.Starting, "importing %s", name)
			}
		})
		imported = err == nil
		return err
	})
	a.awaitImages = func(ctx context.Context) {
		select {
		case <-urgent.Done():
		case <-all:
		case <-ctx.Done():
		}
	}
	// A control plane makes its certificates meanwhile.
	if !controlPlane {
		a.awaitImages(ctx)
	}
	waitOn(headStart, all)
	waitOn(headStart, programs)
	if !a.state.NameFixed {
		// A stick that is already plugged in may name the node, whoever brings the credential,
		// and its own goes before the fleet key.
		waitOn(ctx, a.search.watcher.Scanned())
	}
	return nil
}

// prepareOnly is for a node that something else joins, and so runs without the agent.
func (a *agent) prepareOnly(ctx context.Context) error {
	defer a.report.Close()
	if err := a.loadImage(ctx); err != nil {
		return err
	}
	return errors.Join(cni.SyncPrograms(a.root), images.Sync(ctx, a.root, a.host.Run, a.image.Containers, func(string, bool) {}))
}

func waitOn(ctx context.Context, done <-chan struct{}) {
	select {
	case <-done:
	case <-ctx.Done():
	}
}

// insist repeats work in the background until it succeeds. The channel is closed then, or after a few tries: a full
// disk must not keep the kubelet, which could free it, from starting.
// Unless again is 0, the work is repeated at that interval.
func (a *agent) insist(ctx context.Context, subject string, again time.Duration, work func(first bool) error) <-chan struct{} {
	goOn := make(chan struct{})
	release := sync.OnceFunc(func() { close(goOn) })
	a.background.Go(func() {
		delay := a.newBackoff()
		for try := 1; ; try++ {
			err := work(try == 1)
			if a.notice(ctx, subject, err); err == nil || try == triesBeforeGoingOn {
				release()
			}
			pause := again
			if err != nil {
				pause = delay.Next()
			}
			if pause == 0 || !backoff.Sleep(ctx, pause) {
				return
			}
		}
	})
	return goOn
}
