package agent

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"imgbuild/firstboot/internal/api"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/nodefile"
	"imgbuild/firstboot/internal/status"
	"imgbuild/firstboot/internal/trust"
)

const (
	// recheckTicks is how often a credential in use is checked for having expired.
	recheckTicks = 10
	// patienceTicks is how long the kubelet has a credential before another gets its turn.
	patienceTicks = 120
)

// attempt is a join that waits for the kubelet's certificate.
type attempt struct {
	candidate
	began, checked time.Time
}

// seek is a step of a node that needs a certificate, for the reason given.
func (a *agent) seek(ctx context.Context, reason string) error {
	a.watch(ctx, true)
	if a.search.attempt != nil {
		return a.await(ctx)
	}
	if found := a.findCandidate(ctx, false); found != nil {
		return a.begin(ctx, found)
	}
	if ctx.Err() == nil {
		a.report.Set(status.Waiting, "%s %s: plug in a stick with a bootstrap kubeconfig or a join command, or serve one at a join URL",
			a.state.Name, reason)
	}
	return nil
}

// begin hands a credential to the kubelet.
func (a *agent) begin(ctx context.Context, found *candidate) error {
	if err := a.stopKubelet(ctx); err != nil {
		return err
	}
	if _, err := kubelet.LoadIdentity(a.root); err == nil && !a.member.rejected {
		return nil // The last attempt has succeeded after all.
	}
	a.leave()
	if err := a.takeProfile(found); err != nil {
		return err
	}
	if err := kubelet.Bootstrap(a.root, found.access); err != nil {
		return err
	}
	a.kubelet.dns = found.dns
	a.report.Identify(a.state.Name, found.access.Server)
	a.report.Set(status.Joining, "%s asks %s for its certificate, with the credential from %s", a.state.Name, found.access.Server, found.offer.Source)
	if err := a.runKubelet(ctx, found.access.Server); err != nil {
		return err
	}
	a.search.trials[found.offer].used = true
	a.search.attempt = &attempt{candidate: *found, began: time.Now(), checked: time.Now()}
	return nil
}

// takeProfile stores the node.toml that goes with a credential, and chooses the name with it.
func (a *agent) takeProfile(found *candidate) error {
	if a.state.NameFixed {
		return nil // It has been a node before, and comes back as the same one.
	}
	profile := found.offer.Profile
	if other := a.stickProfile(trust.Policy{Pins: trust.Pins(found.access.CA)}); profile == nil && other != nil {
		profile = other.Profile
	}
	if profile != nil {
		a.state.Stick = *profile
	}
	return a.setName(a.chooseName(), false)
}

// await looks after an attempt while the kubelet has no certificate.
func (a *agent) await(ctx context.Context) error {
	current := a.search.attempt
	if time.Since(current.checked) < recheckTicks*a.tick {
		return nil
	}
	current.checked = time.Now()
	a.checkKubelet(ctx)
	client, err := api.New(current.access)
	if err != nil {
		return err
	}
	defer client.Close()
	if err = checkCredential(ctx, client); errors.Is(err, api.ErrRejected) {
		a.refuse(current.offer, err)
		a.search.attempt = nil
		return errors.Join(a.stopKubelet(ctx), nodefile.Remove(filepath.Join(a.root, kubelet.BootstrapPath)))
	}
	if ctx.Err() != nil || time.Since(current.began) < patienceTicks*a.tick {
		return nil
	}
	if err != nil {
		a.report.Set(status.Joining, "%s has no certificate yet: %v", a.state.Name, err)
	} else {
		a.report.Set(status.Joining, "%s has no certificate yet: approve its request ('kubectl get csr'), or see 'journalctl -u kubelet'", a.state.Name)
	}
	// A request that waits for a person is not made anew, unless there is a new way to try.
	if other := a.findCandidate(ctx, err == nil); other != nil {
		a.search.attempt = nil
		return a.begin(ctx, other)
	}
	return nil
}
