package agent

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"imgbuild/firstboot/internal/host/nodefile"
	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/status"
)

const (
	// recheckTicks is how often a credential in use is checked for having expired.
	recheckTicks = 10
	// patienceTicks is how long the kubelet has a credential before another gets its turn.
	patienceTicks = 120
	// A kubelet without a certificate is started again after restartTicks. That makes a new request, so
	// where a person may have to approve it, the wait is as long as the kubelet's own.
	restartTicks, manualRestartTicks = 300, 900
)

// attempt is a join that waits for the kubelet's certificate.
type attempt struct {
	candidate
	began, checked time.Time
	denial         error
}

// seek is a step of a node that needs a certificate, for the reason given.
func (a *agent) seek(ctx context.Context, reason string) error {
	a.watch(ctx, true)
	a.takeStickNetwork(ctx)
	if a.search.attempt != nil {
		return a.await(ctx)
	}
	if found := a.findCandidate(ctx, false); found != nil {
		return a.begin(ctx, found)
	}
	switch verdict := a.firstVerdict(); {
	case ctx.Err() != nil:
		return ctx.Err()
	case verdict != nil:
		a.report.Set(status.Waiting, "%v", verdict)
	case a.search.heldBack && a.ownEndpoint() != "":
		a.report.Set(status.Waiting, "%s was given a faulty node.toml: plug in a corrected one, or reboot without it", a.state.Name)
	case a.search.trials[a.search.unaided] != nil:
		a.report.Set(status.Waiting, "%s %s: it keeps asking its cluster at %s, and watches for a stick", a.state.Name, reason, a.ownEndpoint())
	default:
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
	if err := a.adopt(found); err != nil {
		return err
	}
	if err := kubelet.Bootstrap(a.root, found.access, found.founding); err != nil {
		return err
	}
	a.kubelet.dns = found.dns
	a.report.Identify(a.state.Name, found.access.Server)
	a.report.Set(status.Joining, "%s asks %s for its certificate, with the credential from %s", a.state.Name, found.access.Server, found.offer.Source)
	a.search.trials[found.offer].used = true
	a.search.attempt = &attempt{candidate: *found, began: time.Now(), checked: time.Now()}
	return a.runKubelet(ctx, found.access.Server)
}

// await looks after an attempt while the kubelet has no certificate.
func (a *agent) await(ctx context.Context) error {
	current := a.search.attempt
	if !a.kubelet.started {
		current.began, current.checked = time.Now(), time.Now()
		return a.runKubelet(ctx, current.access.Server)
	}
	if time.Since(current.checked) < recheckTicks*a.tick {
		return nil
	}
	current.checked = time.Now()
	a.checkKubelet(ctx)
	err := a.checkAttempt(ctx, current)
	denied := errors.Is(err, errDenied)
	if current.denial = nil; denied {
		current.denial = err
	}
	switch waited := time.Since(current.began); {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, kubeapi.ErrRejected) && current.answer != nil:
		return a.abandon(ctx, errors.New("the token that the controller gave has run out, and is being fetched again"))
	case errors.Is(err, kubeapi.ErrRejected), denied && current.answer != nil:
		// A minted token is good for one key, and a kubelet that starts again makes another.
		return a.abandon(ctx, err)
	case denied:
		a.report.Set(status.Waiting, "%s is refused: %v", a.state.Name, err)
	case waited < patienceTicks*a.tick:
		return nil
	case waited > manualRestartTicks*a.patientTick, waited > restartTicks*a.patientTick && current.controlled:
		a.report.Say("Kubelet: it has got no certificate, and is started again")
		return a.stopKubelet(ctx)
	case err != nil:
		a.report.Set(status.Joining, "%s has no certificate yet: %v", a.state.Name, err)
	case current.controlled:
		a.report.Set(status.Joining, "%s has no certificate yet: see 'imgbuild cluster status' and 'journalctl -u kubelet'", a.state.Name)
	default:
		a.report.Set(status.Joining, "%s has no certificate yet: approve its request ('kubectl get csr'), or see 'journalctl -u kubelet'", a.state.Name)
	}
	// A request that waits for a person is not made anew, unless there is a new way to try.
	if other := a.findCandidate(ctx, err == nil || denied); other != nil {
		a.search.attempt = nil
		return a.begin(ctx, other)
	}
	return nil
}

var errDenied = errors.New("its certificate request was denied")

// checkAttempt returns why no certificate will come, as far as the cluster says.
func (a *agent) checkAttempt(ctx context.Context, current *attempt) error {
	client, err := kubeapi.New(current.access)
	if err != nil {
		return err
	}
	defer client.Close()
	if err := checkCredential(ctx, client); err != nil || !current.controlled {
		return err
	}
	tokenID, _, _ := strings.Cut(current.access.Token, ".")
	reason, err := client.Denial(ctx, a.state.Name, "system:bootstrap:"+tokenID)
	switch {
	case reason != "":
		return fmt.Errorf("%w: %s", errDenied, reason)
	case kubeapi.Withheld(err):
		return nil
	}
	return err
}

// abandon ends an attempt whose credential is spent.
func (a *agent) abandon(ctx context.Context, cause error) error {
	a.refuse(a.search.attempt.offer, cause)
	a.search.attempt = nil
	return errors.Join(a.stopKubelet(ctx), nodefile.Remove(filepath.Join(a.root, kubelet.BootstrapPath)))
}
