package controlplane

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"imgbuild/firstboot/internal/controlplane/etcd"
	"imgbuild/firstboot/internal/host/disk"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/sys/backoff"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
)

const (
	// waitPause follows a step that waits for something, and idlePause one with nothing to do.
	waitPause = time.Second
	idlePause = 3 * time.Second
)

// parts are the layers that every step works with.
type parts struct {
	*store
	system
	peers *peers
	place *place
	pods  *pods
}

// supervisor runs the step that the record names, again and again.
type supervisor struct {
	*parts
	options Options
	orders  chan order

	bootstrapper *bootstrapper
	joiner       *joiner
	restorer     *restorer
	member       *member
}

func newSupervisor(options Options, stored *store, sys system) *supervisor {
	p := &parts{store: stored, system: sys, peers: &peers{store: stored, client: sys.memberPort}}
	p.place = &place{store: stored, system: sys, options: options, peers: p.peers}
	p.pods = &pods{store: stored, system: sys, kubelet: options.Kubelet, place: p.place, image: options.Versions.Wanted()}
	s := &supervisor{parts: p, options: options, orders: make(chan order), joiner: &joiner{parts: p}, restorer: &restorer{parts: p}}
	s.bootstrapper = &bootstrapper{parts: p, joiner: s.joiner}
	return s
}

// order is work that takes the place of a step.
type order struct {
	work func(context.Context) error
	done chan error
}

func (s *supervisor) run(ctx context.Context) {
	var failures backoff.Backoff
	for ctx.Err() == nil {
		stepping, cancel := context.WithCancel(ctx)
		done := make(chan struct{})
		go func() {
			defer close(done)
			if err := s.step(stepping); stepping.Err() == nil {
				backoff.Sleep(stepping, s.conclude(err, &failures))
			}
		}()
		select {
		case <-done:
		case o := <-s.orders:
			cancel()
			<-done
			o.done <- o.work(ctx)
		}
		cancel()
	}
}

func (s *supervisor) step(ctx context.Context) error {
	s.options.Heartbeat()
	if fileio.Exists(s.path(nextAuthoritiesPath)) {
		return s.restartForAuthorities(ctx)
	}
	if err := s.options.Clock.Check(); err != nil {
		// A controller manager that ran on would sign at the wrong date.
		return cmp.Or(s.pods.halt(ctx), waiting(err))
	}
	wanted := s.options.Versions.Wanted()
	if s.member != nil && (wanted.Kubernetes != s.pods.image.Kubernetes || wanted.EtcdTag != s.pods.image.EtcdTag) {
		s.member.serving, s.member.reported = false, false
	}
	s.pods.image = wanted
	if s.record.Step.hasData() && !s.data.Exists() {
		// Started like this, etcd would make an empty cluster.
		return s.pods.startOver(ctx, "")
	}
	switch s.record.Step {
	case stepWaiting:
		return s.bootstrapper.step(ctx)
	case stepJoining:
		return s.joiner.step(ctx)
	case stepRestoring:
		return s.restorer.step(ctx)
	case stepStopped, stepRemoved:
		return s.standStill(ctx)
	}
	return s.currentMember().step(ctx)
}

// currentMember forgets all that was known of pods that have since been halted.
func (s *supervisor) currentMember() *member {
	if s.member == nil || s.member.halts != s.pods.halts {
		s.member = newMember(s.parts, s.options.Versions)
	}
	return s.member
}

// standStill is the step of a machine that must not run with its data. It keeps its address,
// so that the operator can reach it.
func (s *supervisor) standStill(ctx context.Context) error {
	if err := s.pods.halt(ctx); err != nil {
		return err
	}
	placeErr := s.place.take(ctx)
	switch {
	case s.record.Step == stepRemoved:
		return waiting(problem.Errorf("was removed from the cluster, and keeps its data in %s", etcd.DataDir).
			WithRemedy("switch it off, or to join again re-image it or run 'imgbuild-firstboot rejoin' on it"))
	case placeErr != nil:
		return placeErr
	}
	return waiting(problem.New("is stopped for a restore", "if that was cut short, run 'imgbuild cluster restore' again"))
}

// conclude reports how a step ended, and returns the time until the next.
func (s *supervisor) conclude(err error, failures *backoff.Backoff) time.Duration {
	var pause time.Duration
	if full := disk.Check(s.root); full.Found() && err != nil && !errors.Is(err, errAgain) {
		err = problem.New(full.Cause, fmt.Sprintf("%s [%s]", full.Remedy, full.Code)) // What it would otherwise say follows from that, and has the wrong remedy.
	}
	switch pending, isPending := errors.AsType[notYet](err); {
	case errors.Is(err, errAgain):
	case isPending:
		s.setStatus(pending.state, pending)
		pause = waitPause
	case err == nil:
		s.setStatus(status.Ready, nil)
		pause = idlePause
	default:
		s.setStatus(status.Failed, err)
		failures.First, failures.Max = 2*time.Second, 20*time.Second
		return failures.Next()
	}
	*failures = backoff.Backoff{}
	return pause
}

// interrupt ends the step that is under way, and runs work in its place. Work that has begun
// goes on if ctx ends.
func (s *supervisor) interrupt(ctx context.Context, work func(context.Context) error) error {
	o := order{work, make(chan error, 1)}
	select {
	case s.orders <- o:
		return <-o.done
	case <-ctx.Done():
		return ctx.Err()
	}
}

// notYet ends a step that has to wait, in a sentence that follows the machine's name.
type notYet struct {
	state status.State
	error
}

func (n notYet) Unwrap() error { return n.error }

func waiting(err error) error { return notYet{status.Waiting, err} }

// waitingf is for what others have to do, and busyf for what this machine is doing.
func waitingf(format string, args ...any) error {
	return notYet{status.Waiting, fmt.Errorf(format, args...)}
}

func busyf(format string, args ...any) error {
	return notYet{status.Joining, fmt.Errorf(format, args...)}
}

// errAgain ends a step after which the next is due at once.
var errAgain = errors.New("the control plane has moved on")
