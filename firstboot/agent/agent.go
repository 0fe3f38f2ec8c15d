// Package agent is imgbuild-firstboot. It runs at every boot: it prepares the node, finds
// a credential, has the stock kubelet join with it, and then keeps the Node in step.
//
// The agent works from what it observes, not from a record of steps done. The one
// question is whether the kubelet has a certificate, so a power cut at any point only
// means that some work is repeated.
package agent

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"imgbuild/firstboot/internal/backoff"
	"imgbuild/firstboot/internal/host/clock"
	"imgbuild/firstboot/internal/host/nodefile"
	"imgbuild/firstboot/internal/identity/state"
	"imgbuild/firstboot/internal/join/source"
	"imgbuild/firstboot/internal/join/trust"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/kubelet/poolconfig"
	"imgbuild/firstboot/internal/nodesync/cni"
	"imgbuild/firstboot/internal/status"
	"imgbuild/firstboot/internal/upgrade"
	"imgbuild/internal/api/diagnosis"
	"imgbuild/pkg/nodeconfig"
)

type agent struct {
	root   string
	host   host
	report *status.Reporter
	// tick is the unit of every delay, but for those after which the agent gives up on something.
	tick, patientTick time.Duration
	background        sync.WaitGroup
	// joinAddress leads from an API endpoint to its join URL.
	joinAddress func(endpoint string) string

	image  nodeconfig.Image
	config nodeconfig.Config
	// join is the config's, unless the node has been reset.
	join  nodeconfig.Join
	state *state.State
	// bootLabels come from the config, the image and the hardware.
	bootLabels map[string]string
	// schedulable spares a control plane its taint.
	schedulable bool
	// awaitImages returns once the kubelet need wait for no container image.
	awaitImages func(context.Context)

	search   search
	kubelet  kubeletState
	member   membership
	founding foundingCheck
	network  *cni.Network
	pool     *poolconfig.Ledger
	held     heldAddress
	releases *upgrade.Follower
	clock    *clock.Keeper
	doctor   doctor
	// A control plane has steps of its own, beside the agent's.
	pulse, supervisorPulse pulse
	// clockLeapSeen is when a control plane's steps first saw a leap of the clock that still lasts.
	clockLeapSeen time.Time
	// migrated says that a control plane's static pods are those of this OS.
	migrated atomic.Bool
	// networkFrom is the node.toml whose network the machine has. networkStale says that
	// the system has yet to read the files.
	networkFrom  *source.Offer
	networkStale bool
}

// waiting is the lack of an address, which is no fault of the machine's and ends by itself.
type waiting struct{ error }

func newAgent(root string, host host, log io.Writer) *agent {
	return &agent{root: root, host: host, report: status.NewReporter(root, log), tick: time.Second, patientTick: time.Second, joinAddress: joinAddress,
		network: cni.NewNetwork(root)}
}

// run returns only when ctx ends.
func (a *agent) run(ctx context.Context) {
	defer a.report.Close()
	defer a.background.Wait()
	defer a.stopWatching()
	a.report.Set(status.Starting, "preparing the node")
	a.background.Go(func() { a.network.Maintain(ctx) })
	a.background.Go(func() { a.feedWatchdog(ctx) })
	for _, stage := range []func(context.Context) error{
		a.loadImage, a.startClock, a.startCare, a.load, a.claimDisk, a.nameNode, a.prepare, a.followReleases, a.bringUpControlPlane,
	} {
		if !a.retry(ctx, stage) {
			return
		}
	}
	for a.retry(ctx, a.step) && backoff.Sleep(ctx, a.pause()) {
	}
}

// step moves the node one step nearer to Ready, or checks that it still is.
func (a *agent) step(ctx context.Context) error {
	a.pulse.beat()
	defer a.updateChart()
	if a.doctor.mended.Swap(false) && !a.isControlPlane() {
		// All that has failed so far may have failed for that reason, and is sitting out its back-off.
		clear(a.search.trials)
		a.leave()
		if err := a.stopKubelet(ctx); err != nil {
			return err
		}
	}
	identity, err := kubelet.LoadIdentity(a.root)
	switch {
	case err == nil && a.isControlPlane():
		return a.tend(ctx, identity)
	case err == nil:
		return a.stepWorker(ctx, identity)
	case a.isControlPlane():
		return err
	}
	a.founding = foundingCheck{}
	a.leave()
	return a.seek(ctx, "has no credential yet")
}

// retry repeats a stage until it succeeds, or returns false when ctx ends.
func (a *agent) retry(ctx context.Context, stage func(context.Context) error) bool {
	delay := a.newBackoff()
	for {
		err := stage(ctx)
		if ctx.Err() != nil || err == nil {
			a.doctor.note(func(c *chart) { c.failure = diagnosis.Diagnosis{} })
			return ctx.Err() == nil
		}
		code := diagnosis.Agent
		if errors.As(err, &waiting{}) {
			code, delay.Max = diagnosis.NoAddress, delay.First
			a.report.Set(status.Waiting, "%v", err)
		} else {
			a.report.Set(status.Failed, "%v", err)
		}
		a.doctor.note(func(c *chart) { c.failure = diagnosis.FromError(code, err, "see 'journalctl -u imgbuild-firstboot'") })
		if !delay.Wait(ctx) {
			return false
		}
	}
}

func (a *agent) newBackoff() backoff.Backoff {
	return backoff.Backoff{First: 2 * a.tick, Max: 60 * a.tick}
}

// startCare comes early, so that a stage that keeps failing is explained too.
func (a *agent) startCare(ctx context.Context) error {
	// Until the state has been read, these tell another cluster's stick.
	pins := slices.Concat(a.config.Join.CAPins, trust.Pins([]byte(nodefile.Text(a.root, kubelet.CAPath))))
	a.doctor.note(func(c *chart) { c.pins = pins })
	for _, work := range []func(context.Context){a.attend, a.keepScreen, a.answerSticks} {
		a.background.Go(func() { work(ctx) })
	}
	return nil
}

func (a *agent) load(context.Context) (err error) {
	a.pool, err = poolconfig.Load(a.root)
	a.report.Notice(poolSubject, err)
	if a.state, err = state.Load(a.root); err != nil {
		return err
	}
	if !a.state.Reset {
		a.join = a.config.Join
	}
	a.doctor.note(func(c *chart) { c.pins = a.policy().Pins })
	return nil
}

// loadImage reads what never changes while the agent runs, and so is safe for all its goroutines.
func (a *agent) loadImage(context.Context) error {
	data, err := os.ReadFile(filepath.Join(a.root, nodeconfig.ImagePath))
	if err != nil {
		return err
	}
	if a.image, err = nodeconfig.ParseImage(data); err != nil {
		return err
	}
	data, err = os.ReadFile(filepath.Join(a.root, nodeconfig.ConfigPath))
	if err == nil {
		a.config, err = nodeconfig.ParseConfig(data)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
