package controlplane

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"imgbuild/firstboot/internal/backoff"
	"imgbuild/firstboot/internal/controlplane/endpoint"
	"imgbuild/firstboot/internal/controlplane/etcd"
	"imgbuild/firstboot/internal/controlplane/kubeadm"
	"imgbuild/firstboot/internal/host/address"
	"imgbuild/firstboot/internal/host/disk"
	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/api/memberapi"
	"imgbuild/pkg/nodeconfig"
)

const (
	// waitPause follows a step that waits for something, and idlePause one with nothing to do.
	waitPause = time.Second
	idlePause = 3 * time.Second
)

// facts are what the member port reads. The supervisor changes them only in update.
type facts struct {
	name   string
	spec   spec
	record record
	// founding is said to peers before it is decided for good.
	founding bool
	message  string
	// dealtWith is the digest of a Spec, and specProblem why not all of it is in force.
	dealtWith, specProblem string
}

type supervisor struct {
	options   Options
	authority *clustertls.Authority
	machine   *kubeadm.Machine
	peers     *memberapi.Client
	etcd      *etcd.Client
	// api is the server on this machine.
	api     *kubeapi.Client
	checker apiChecker
	orders  chan order
	cameUp  chan struct{}

	mutex sync.Mutex
	facts
	// staging is held while the staged snapshot is written or used.
	staging sync.Mutex

	// own is the address that the control plane serves on, and main the one that it falls back on.
	own, main netip.Addr
	mainLink  int
	holder    address.Holder
	endpoint  endpoint.Keeper
	// adopted is the name and the Spec's digest that the agent was last told.
	adopted            string
	up, kubeletStarted bool

	// image is what the static pods follow, and imageServes says that this has been reported.
	image       nodeconfig.Image
	imageServes bool

	maintenance maintenance
	renewal     renewal
	running     running
	blocker     blocker
	rollout     rollout
}

// order is work that takes the place of a step.
type order struct {
	work func(context.Context) error
	done chan error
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

func (s *supervisor) run(ctx context.Context) {
	s.maintenance = maintenance{etcd: s.etcd, report: s.options.Report}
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
	if err := haltOnBadClock(ctx, s.options.GuardClock, s.halt); err != nil {
		return err
	}
	s.followImage()
	if s.record.Step.hasData() && !etcd.DataDir.Exists() {
		// Started like this, etcd would make an empty cluster.
		return s.startOver(ctx, "")
	}
	switch s.record.Step {
	case stepWaiting:
		return s.seekCluster(ctx)
	case stepJoining:
		return s.finishJoin(ctx)
	case stepRestoring:
		return s.restoreData(ctx)
	case stepStopped, stepRemoved:
		return s.standStill(ctx)
	}
	return s.tend(ctx)
}

// conclude reports how a step ended, and returns the time until the next.
func (s *supervisor) conclude(err error, failures *backoff.Backoff) time.Duration {
	var pause time.Duration
	if full := disk.Check("/"); full.Found() && err != nil && !errors.Is(err, errAgain) {
		err = errors.New(full.String()) // What it would otherwise say follows from that, and has the wrong remedy.
	}
	switch pending, isPending := errors.AsType[notYet](err); {
	case errors.Is(err, errAgain):
	case isPending:
		s.say(pending.state, pending.Error())
		pause = waitPause
	case err == nil:
		s.say(status.Ready, "")
		pause = idlePause
	default:
		s.say(status.Failed, err.Error())
		failures.First, failures.Max = 2*time.Second, 20*time.Second
		return failures.Next()
	}
	*failures = backoff.Backoff{}
	return pause
}

// say has the status line until the control plane has come up. Then the Node's state takes it.
func (s *supervisor) say(state status.State, sentence string) {
	s.update(func() { s.message = sentence })
	switch {
	case !s.up:
		s.options.Report.Set(state, "%s: %s", s.name, sentence)
	case sentence == "":
		s.options.Report.Notice("control plane", nil)
	default:
		s.options.Report.Notice("control plane", errors.New(sentence))
	}
}

func (s *supervisor) update(change func()) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	change()
}

// observe is for other goroutines than the supervisor's.
func (s *supervisor) observe() facts {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.facts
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
