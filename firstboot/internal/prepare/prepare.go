// Package prepare brings /var in step with the OS: the CNI programs and the container images.
package prepare

import (
	"context"
	"errors"
	"sync"
	"time"

	"imgbuild/firstboot/internal/host/images"
	"imgbuild/firstboot/internal/identity"
	"imgbuild/firstboot/internal/nodesync/cni"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/sys/backoff"
)

const (
	// triesBeforeGoingOn is how often a part of the preparation may hold up the kubelet.
	triesBeforeGoingOn = 3
	// headStart is how long the kubelet waits for what only pods need.
	headStart = 3 * time.Second
	// imageInterval is the time between two looks for an image that somebody has removed.
	imageInterval = 2 * time.Minute
)

// Runner runs a program, and returns its output.
type Runner = func(ctx context.Context, program string, args ...string) (string, error)

// Once is for a node that something else joins, and so runs without the agent.
func Once(ctx context.Context, node *identity.Node, run Runner) error {
	return errors.Join(cni.SyncPrograms(node.Root), images.Sync(ctx, node.Root, run, node.Image.Containers, func(string, bool) {}))
}

// Preparer does the work in the background, and keeps the images in place.
type Preparer struct {
	Node       *identity.Node
	Run        Runner
	Background *sync.WaitGroup

	// urgent is closed once the kubelet's own images are in place, and all once the rest are.
	urgent, all <-chan struct{}
}

// Start returns when a worker may start its kubelet, and a control plane may make its certificates.
func (p *Preparer) Start(ctx context.Context) {
	// A quick machine has all in place before its first pod. A slow one starts its kubelet meanwhile.
	early, cancel := context.WithTimeout(ctx, headStart)
	defer cancel()
	programs := p.repeat(ctx, "CNI programs", 0, func(bool) error { return cni.SyncPrograms(p.Node.Root) })
	urgent := make(chan struct{})
	urgentDone := sync.OnceFunc(func() { close(urgent) })
	var imported bool
	controlPlane, report := p.Node.IsControlPlane(), p.Node.Report
	p.urgent, p.all = urgent, p.repeat(ctx, "container images", imageInterval, func(first bool) error {
		err := images.Sync(ctx, p.Node.Root, p.Run, p.Node.Image.Containers, func(name string, isUrgent bool) {
			switch {
			case imported:
				report.Say("Images: " + name + " is missing, and is imported again")
			case !isUrgent:
				urgentDone()
			case first && controlPlane: // It has the status line meanwhile.
				report.Say("Images: importing " + name)
			case first:
				report.Set(status.Starting, "importing %s", name)
			}
		})
		imported = err == nil
		return err
	})
	if !controlPlane {
		p.AwaitImages(ctx)
	}
	for _, done := range []<-chan struct{}{p.all, programs} {
		select {
		case <-done:
		case <-early.Done():
		}
	}
}

// AwaitImages returns once the kubelet need wait for no container image.
func (p *Preparer) AwaitImages(ctx context.Context) {
	select {
	case <-p.urgent:
	case <-p.all:
	case <-ctx.Done():
	}
}

// repeat does work in the background until it succeeds. The channel is closed then, or after a few tries: a full
// disk must not keep the kubelet, which could free it, from starting.
// Unless again is 0, the work is repeated at that interval.
func (p *Preparer) repeat(ctx context.Context, subject string, again time.Duration, work func(first bool) error) <-chan struct{} {
	goOn := make(chan struct{})
	release := sync.OnceFunc(func() { close(goOn) })
	p.Background.Go(func() {
		delay := backoff.Default()
		for try := 1; ; try++ {
			err := work(try == 1)
			p.Node.Report.NoticeUnlessDone(ctx, subject, err)
			if err == nil || try == triesBeforeGoingOn {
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
