package agent

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"imgbuild/firstboot/internal/backoff"
	"imgbuild/firstboot/internal/host/nodefile"
	"imgbuild/firstboot/internal/join/source"
	"imgbuild/firstboot/internal/join/trust"
	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/internal/api/enrol"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

const (
	// unaidedSource names enrolment with the machine's own keys.
	unaidedSource = "enrolment"
	// enrolTicks is the longest wait to ask the controller again, so that approval feels quick.
	enrolTicks = 12
)

// search is the look-out for a credential.
type search struct {
	watcher *source.Watcher
	// wanted is false while only a stick's node.toml is of interest.
	wanted bool
	// leftover is the agent's own copy of a credential, from a join that was cut short.
	leftover *source.Offer
	// unaided stands for the machine's own keys among the offers.
	unaided *source.Offer
	// heldBack keeps unaided from its turn.
	heldBack bool
	trials   map[*source.Offer]*trial
	// attempt is the credential that the kubelet is using.
	attempt *attempt
}

// trial gives each offer its own back-off, so that a bad one does not delay a good one.
type trial struct {
	delay backoff.Backoff
	due   time.Time
	// used is set once the kubelet has been given this offer.
	used bool
	// cause is why the last try failed.
	cause error
	// verdict is the controller's answer to the last try, if it gave one.
	verdict *verdict
	// unanswered counts the tries in a row at which the join URL was out of reach.
	unanswered int
}

// watch sets what the sources are watched for. A joined node does not ask its URLs.
func (a *agent) watch(ctx context.Context, wantCredential bool) {
	if a.search.watcher != nil && a.search.wanted == wantCredential {
		return
	}
	a.stopWatching()
	options := source.Options{Root: a.root, Run: a.host.Run, Interval: a.tick, Notice: a.report.Notice, Joined: !wantCredential}
	if wantCredential {
		guestURL, err := a.host.Guestinfo(source.URLKey)
		a.report.Notice("guestinfo", err)
		options.Files = []string{nodeconfig.BootstrapKubeconfigPath}
		options.URLs = source.URLs(a.root, a.join.URL, guestURL)
		options.Pinned = len(a.policy().Pins) > 0
		a.search.unaided = &source.Offer{Source: unaidedSource}
		a.search.leftover, _ = source.ReadFile(a.root, kubelet.BootstrapPath) // If it is damaged, another source will do.
	}
	a.search.watcher, a.search.wanted = source.Watch(ctx, options), wantCredential
}

func (a *agent) stopWatching() {
	if a.search.watcher != nil {
		a.search.watcher.Close()
	}
	a.report.Notice(kubelet.BootstrapPath, nil)
	a.report.Notice(unaidedSource, nil)
	a.search = search{}
}

func (a *agent) policy() trust.Policy {
	policy := trust.Policy{Endpoint: a.join.Endpoint, Pins: a.join.CAPins}
	if len(a.state.CAPins) > 0 {
		policy.Pins = a.state.CAPins
	}
	return policy
}

// offers returns the ways in, in the order to try them.
func (a *agent) offers() []*source.Offer {
	if !a.search.wanted {
		return nil
	}
	offers := slices.DeleteFunc(a.search.watcher.Offers(), func(offer *source.Offer) bool { return offer.Credential == nil })
	// A name and taints take effect only once, so a faulty node.toml holds back the fleet key
	// too, also while its stick is away to be corrected.
	a.search.heldBack = !a.state.NameFixed && (a.search.watcher.HasFaultyProfile() || a.search.heldBack && a.stickProfile(a.policy()) == nil)
	if a.ownEndpoint() != "" && !a.search.heldBack {
		offers = append(offers, a.search.unaided)
	}
	if a.search.leftover != nil {
		offers = append(offers, a.search.leftover)
	}
	return offers
}

// findCandidate tries each offer that is due, and returns the first that works.
func (a *agent) findCandidate(ctx context.Context, unusedOnly bool) *candidate {
	offers := a.offers()
	trials := map[*source.Offer]*trial{}
	for _, offer := range offers {
		if trials[offer] = a.search.trials[offer]; trials[offer] == nil {
			trials[offer] = &trial{delay: a.newBackoff()}
		}
	}
	a.search.trials = trials
	// When the cluster comes up after the machine, a stick must still get there first.
	unaidedDue := trials[a.search.unaided] != nil && !time.Now().Before(trials[a.search.unaided].due)
	var listed bool
	for _, offer := range offers {
		t := trials[offer]
		goesFirst := unaidedDue && t.verdict == nil && !t.used && offer != a.search.leftover
		switch {
		case offer == a.search.unaided && listed && !nodefile.Exists(a.root, enrol.FleetKeyPath):
			// It has nothing to add to the token with which the machine already waits.
			t.due = time.Now().Add(t.delay.Next())
			a.report.Notice(offer.Source, nil)
		case time.Now().Before(t.due) && !goesFirst, unusedOnly && t.used:
		default:
			a.updateChart() // The try may take a minute.
			found, err := a.admit(ctx, offer, t)
			if ctx.Err() != nil {
				return nil
			}
			if err == nil {
				t.verdict, t.cause = nil, nil
				a.report.Notice(offer.Source, nil)
				return found
			}
			a.refuse(offer, err)
		}
		listed = listed || t.verdict != nil && t.verdict.outcome == enrol.Waiting
	}
	return nil
}

// refuse says why an offer is of no use, and sets the time of its next try.
func (a *agent) refuse(offer *source.Offer, cause error) {
	t := cmp.Or(a.search.trials[offer], &trial{})
	t.verdict, t.cause, t.delay.Max = nil, cause, a.newBackoff().Max
	switch {
	case errors.As(cause, &t.verdict):
		if t.verdict.outcome != enrol.Busy {
			t.delay.Max = enrolTicks * a.tick
		}
	case offer == a.search.unaided:
		t.delay.Max = enrolTicks * a.tick
	case errors.Is(cause, kubeapi.ErrRejected):
		cause = problem.Errorf("%w, which has expired or was deleted", cause).
			WithRemedy("make a new one with 'imgbuild cluster token' or 'kubeadm token create'")
	}
	t.due = time.Now().Add(t.delay.Next())
	if t.verdict != nil && t.verdict == a.firstVerdict() {
		cause = nil // The state says it.
	}
	a.report.Notice(offer.Source, cause)
	if t.verdict == nil || t.verdict.outcome == enrol.Refused {
		offer.Refused()
	}
}

// firstVerdict returns the controller's word on the best offer that it has had, or nil.
func (a *agent) firstVerdict() *verdict {
	for _, offer := range a.offers() {
		if t := a.search.trials[offer]; t != nil && t.verdict != nil {
			return t.verdict
		}
	}
	return nil
}

// stickProfile returns a stick's node.toml, unless the stick is for another cluster.
func (a *agent) stickProfile(policy trust.Policy) *source.Offer {
	for _, offer := range a.search.watcher.Offers() {
		if offer.Profile != nil && (offer.Credential == nil || !policy.Contradicts(offer.Credential)) {
			return offer
		}
	}
	return nil
}
