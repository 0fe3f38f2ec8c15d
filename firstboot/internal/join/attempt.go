package join

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/sys/fileio"
)

const (
	// recheckInterval is how often a credential in use is checked for having expired.
	recheckInterval = 10 * time.Second
	// attemptTimeout is how long the kubelet has a credential before another gets its turn.
	attemptTimeout = 2 * time.Minute
	// A kubelet without a certificate is started again after restartTime. That makes a new request, so
	// where a person may have to approve it, the wait is as long as the kubelet's own.
	restartTime, manualRestartTime = 5 * time.Minute, 15 * time.Minute
)

// attempt is a join that waits for the kubelet's certificate.
type attempt struct {
	candidate
	began, checked time.Time
	denial         error
}

// begin hands a credential to the kubelet.
func (j *Joiner) begin(ctx context.Context, found *candidate) error {
	if err := j.Kubelet.Stop(ctx); err != nil {
		return err
	}
	if _, err := kubelet.LoadIdentity(j.Node.Root); err == nil && j.rejected == nil {
		return nil // The last attempt has succeeded after all.
	}
	if err := j.adopt(found); err != nil {
		return err
	}
	if err := kubelet.Bootstrap(j.Node.Root, found.access, found.founding); err != nil {
		return err
	}
	j.Kubelet.DNS = found.dns
	j.Node.Report.Identify(j.Node.State.Name, found.access.Server)
	j.Node.Report.Set(status.Joining, "%s asks %s for its certificate, with the credential from %s", j.Node.State.Name, found.access.Server, found.offer.Source)
	j.search.progress[found.offer].used = true
	j.search.attempt = &attempt{candidate: *found, began: time.Now(), checked: time.Now()}
	return j.Kubelet.Run(ctx, found.access.Server)
}

// await looks after an attempt while the kubelet has no certificate.
func (j *Joiner) await(ctx context.Context) error {
	current := j.search.attempt
	if !j.Kubelet.Started() {
		current.began, current.checked = time.Now(), time.Now()
		return j.Kubelet.Run(ctx, current.access.Server)
	}
	if time.Since(current.checked) < recheckInterval {
		return nil
	}
	current.checked = time.Now()
	j.Kubelet.NoticeIfStopped(ctx)
	err := j.checkAttempt(ctx, current)
	denied := errors.Is(err, errDenied)
	current.denial = nil
	if denied {
		current.denial = err
	}
	switch waited := time.Since(current.began); {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, kubeapi.ErrRejected) && current.answer != nil:
		return j.abandon(ctx, errors.New("the token that the controller gave has run out, and is being fetched again"))
	case errors.Is(err, kubeapi.ErrRejected), denied && current.answer != nil:
		// A minted token is good for one key, and a kubelet that starts again makes another.
		return j.abandon(ctx, err)
	case denied:
		j.Node.Report.Set(status.Waiting, "%s is refused: %v", j.Node.State.Name, err)
	case waited < attemptTimeout:
		return nil
	case waited > manualRestartTime, waited > restartTime && current.controlled:
		j.Node.Report.Say("Kubelet: it has got no certificate, and is started again")
		return j.Kubelet.Stop(ctx)
	case err != nil:
		j.Node.Report.Set(status.Joining, "%s has no certificate yet: %v", j.Node.State.Name, err)
	case current.controlled:
		j.Node.Report.Set(status.Joining, "%s has no certificate yet: see 'imgbuild cluster status' and 'journalctl -u kubelet'", j.Node.State.Name)
	default:
		j.Node.Report.Set(status.Joining, "%s has no certificate yet: approve its request ('kubectl get csr'), or see 'journalctl -u kubelet'", j.Node.State.Name)
	}
	// A request that waits for a person is not made anew, unless there is a new way to try.
	if other := j.findCandidate(ctx, err == nil || denied); other != nil {
		j.search.attempt = nil
		return j.begin(ctx, other)
	}
	return nil
}

var errDenied = errors.New("its certificate request was denied")

// checkAttempt returns why no certificate will come, as far as the cluster says.
func (j *Joiner) checkAttempt(ctx context.Context, current *attempt) error {
	client, err := kubeapi.New(current.access)
	if err != nil {
		return err
	}
	defer client.Close()
	if err := checkCredential(ctx, client); err != nil || !current.controlled {
		return err
	}
	tokenID, _, _ := strings.Cut(current.access.Token, ".")
	reason, err := client.Denial(ctx, j.Node.State.Name, "system:bootstrap:"+tokenID)
	switch {
	case reason != "":
		return fmt.Errorf("%w: %s", errDenied, reason)
	case kubeapi.IsMissingOrForbidden(err):
		return nil
	}
	return err
}

// abandon ends an attempt whose credential is spent.
func (j *Joiner) abandon(ctx context.Context, cause error) error {
	j.refuse(j.search.attempt.offer, cause)
	j.search.attempt = nil
	return errors.Join(j.Kubelet.Stop(ctx), fileio.Remove(filepath.Join(j.Node.Root, kubelet.BootstrapPath)))
}
