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
	"sync"
	"sync/atomic"
	"time"

	"imgbuild/firstboot/internal/backoff"
	"imgbuild/firstboot/internal/cni"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/pool"
	"imgbuild/firstboot/internal/source"
	"imgbuild/firstboot/internal/state"
	"imgbuild/firstboot/internal/status"
	"imgbuild/firstboot/internal/upgrade"
	"imgbuild/pkg/nodeconfig"
)

type agent struct {
	root   string
	host   host
	report *status.Reporter
	// tick is the unit of every delay.
	tick       time.Duration
	background sync.WaitGroup
	// joinAddress leads from an API endpoint to its join URL.
	joinAddress func(endpoint string) string

	image  nodeconfig.Image
	config nodeconfig.Config
	state  *state.State
	// bootLabels come from the config, the image and the hardware.
	bootLabels map[string]string
	// schedulable spares a control plane its taint.
	schedulable bool

	search   search
	kubelet  kubeletState
	member   membership
	network  *cni.Network
	pool     *pool.Ledger
	held     heldAddress
	releases *upgrade.Follower
	// migrated says that a control plane's static pods are those of this OS.
	migrated atomic.Bool
	// networkFrom is the node.toml whose network the machine has. networkStale says that
	// the system has yet to read the files.
	networkFrom  *source.Offer
	networkStale bool
}

// waiting is an error that is no fault of the machine's, and ends by itself.
type waiting struct{ error }

func newAgent(root string, host host, log io.Writer) *agent {
	return &agent{root: root, host: host, report: status.NewReporter(root, log), tick: time.Second, joinAddress: joinAddress,
		network: cni.NewNetwork(root)}
}

// run returns only when ctx ends.
func (a *agent) run(ctx context.Context) {
	defer a.report.Close()
	defer a.background.Wait()
	defer a.stopWatching()
	a.report.Set(status.Starting, "preparing the node")
	a.background.Go(func() { a.network.Maintain(ctx) })
	for _, stage := range []func(context.Context) error{a.load, a.claimDisk, a.nameNode, a.prepare, a.followReleases, a.bringUpControlPlane} {
		if !a.retry(ctx, stage) {
			return
		}
	}
	for a.retry(ctx, a.step) && backoff.Sleep(ctx, a.pause()) {
	}
}

// step moves the node one step nearer to Ready, or checks that it still is.
func (a *agent) step(ctx context.Context) error {
	identity, err := kubelet.LoadIdentity(a.root)
	switch {
	case err == nil:
		return a.tend(ctx, identity)
	case a.isControlPlane():
		return err
	}
	a.leave()
	return a.seek(ctx, "has no credential yet")
}

// retry repeats a stage until it succeeds, or returns false when ctx ends.
func (a *agent) retry(ctx context.Context, stage func(context.Context) error) bool {
	delay := a.newBackoff()
	for {
		err := stage(ctx)
		if ctx.Err() != nil || err == nil {
			return ctx.Err() == nil
		}
		if errors.As(err, &waiting{}) {
			delay.Max = delay.First
			a.report.Set(status.Waiting, "%v", err)
		} else {
			a.report.Set(status.Failed, "%v", err)
		}
		if !delay.Wait(ctx) {
			return false
		}
	}
}

func (a *agent) newBackoff() backoff.Backoff {
	return backoff.Backoff{First: 2 * a.tick, Max: 60 * a.tick}
}

func (a *agent) load(context.Context) error {
	err := a.loadConfig()
	if err != nil {
		return err
	}
	a.pool, err = pool.Load(a.root)
	a.report.Notice(poolSubject, err)
	a.state, err = state.Load(a.root)
	return err
}

func (a *agent) loadConfig() error {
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
