package join

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"imgbuild/firstboot/internal/diagnose"
	"imgbuild/firstboot/internal/join/source"
	"imgbuild/firstboot/internal/join/trust"
	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/internal/api/enrol"
	"imgbuild/internal/sys/backoff"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

const (
	// ownKeysSource names enrolment with the machine's own keys.
	ownKeysSource = "enrolment"
	// enrolInterval is the longest wait to ask the controller again, so that approval feels quick.
	enrolInterval = 12 * time.Second
)

// search is the state of the search for a credential.
type search struct {
	watcher *source.Watcher
	// wanted is false while only a stick's node.toml is of interest.
	wanted bool
	// leftover is the agent's own copy of a credential, from a join that was cut short.
	leftover *source.Offer
	// ownKeys stands for the machine's own keys among the offers.
	ownKeys *source.Offer
	// heldBack keeps ownKeys from its turn.
	heldBack bool
	progress map[*source.Offer]*progress
	// attempt is the credential that the kubelet is using.
	attempt *attempt
}

// progress gives each offer its own back-off, so that a bad one does not delay a good one.
type progress struct {
	delay backoff.Backoff
	due   time.Time
	// used is set once the kubelet has been given this offer.
	used bool
	// cause is why the last try failed.
	cause error
	// refusal is the controller's answer to the last try, if it gave one.
	refusal *refusal
	// unanswered counts the tries in a row at which the join URL was out of reach.
	unanswered int
}

// Watch sets what the sources are watched for. A joined node does not ask its URLs.
func (j *Joiner) Watch(ctx context.Context, wantCredential bool) {
	if j.search.watcher != nil && j.search.wanted == wantCredential {
		return
	}
	j.Close()
	options := source.Options{Root: j.Node.Root, Run: j.Host.Run, Notice: j.Node.Report.Notice, Joined: !wantCredential}
	if wantCredential {
		guestURL, err := j.Host.Guestinfo(source.URLKey)
		j.Node.Report.Notice("guestinfo", err)
		options.Files = []string{nodeconfig.BootstrapKubeconfigPath}
		options.URLs = source.URLs(j.Node.Root, j.Node.Join().URL, guestURL)
		options.Pinned = len(j.Policy().Pins) > 0
		j.search.ownKeys = &source.Offer{Source: ownKeysSource}
		j.search.leftover, _ = source.ReadFile(j.Node.Root, kubelet.BootstrapPath) // If it is damaged, another source will do.
	}
	j.search.watcher, j.search.wanted = source.Watch(ctx, options), wantCredential
}

// Close stops watching the sources.
func (j *Joiner) Close() {
	if j.search.watcher != nil {
		j.search.watcher.Close()
	}
	j.Node.Report.Notice(kubelet.BootstrapPath, nil)
	j.Node.Report.Notice(ownKeysSource, nil)
	j.search = search{}
}

// Policy says which cluster the node may join.
func (j *Joiner) Policy() trust.Policy {
	policy := trust.Policy{Endpoint: cmp.Or(j.Node.State.Endpoint, j.Node.Join().Endpoint), Pins: j.Node.Join().CAPins}
	if len(j.Node.State.CAPins) > 0 {
		policy.Pins = j.Node.State.CAPins
	}
	return policy
}

// offers returns the ways in, in the order to try them.
func (j *Joiner) offers() []*source.Offer {
	if !j.search.wanted {
		return nil
	}
	offers := slices.DeleteFunc(j.search.watcher.Offers(), func(offer *source.Offer) bool { return offer.Credential == nil })
	// A name and taints take effect only once, so a faulty node.toml holds back the fleet key
	// too, also while its stick is away to be corrected.
	j.search.heldBack = !j.Node.State.NameFixed && (j.search.watcher.HasFaultyProfile() || j.search.heldBack && j.stickProfile(j.Policy()) == nil)
	if j.ownEndpoint() != "" && !j.search.heldBack {
		offers = append(offers, j.search.ownKeys)
	}
	if j.search.leftover != nil {
		offers = append(offers, j.search.leftover)
	}
	return offers
}

// findCandidate tries each offer that is due, and returns the first that works.
func (j *Joiner) findCandidate(ctx context.Context, unusedOnly bool) *candidate {
	offers := j.offers()
	all := map[*source.Offer]*progress{}
	for _, offer := range offers {
		all[offer] = cmp.Or(j.search.progress[offer], &progress{delay: backoff.Default()})
	}
	j.search.progress = all
	// When the cluster comes up after the machine, a stick must still get there first.
	ownKeysDue := all[j.search.ownKeys] != nil && !time.Now().Before(all[j.search.ownKeys].due)
	var listed bool
	for _, offer := range offers {
		p := all[offer]
		goesFirst := ownKeysDue && p.refusal == nil && !p.used && offer != j.search.leftover
		switch {
		case offer == j.search.ownKeys && listed && !fileio.Exists(j.Node.Root, enrol.FleetKeyPath):
			// It has nothing to add to the token with which the machine already waits.
			p.due = time.Now().Add(p.delay.Next())
			j.Node.Report.Notice(offer.Source, nil)
		case time.Now().Before(p.due) && !goesFirst, unusedOnly && p.used:
		default:
			j.Board.Update(func(s *diagnose.Snapshot) { *s = j.Snapshot(true) }) // The try may take a minute.
			found, err := j.admit(ctx, offer, p)
			if ctx.Err() != nil {
				return nil
			}
			if err == nil {
				p.refusal, p.cause = nil, nil
				j.Node.Report.Notice(offer.Source, nil)
				return found
			}
			j.refuse(offer, err)
		}
		listed = listed || p.refusal != nil && p.refusal.outcome == enrol.Waiting
	}
	return nil
}

// refuse says why an offer is of no use, and sets the time of its next try.
func (j *Joiner) refuse(offer *source.Offer, cause error) {
	p := cmp.Or(j.search.progress[offer], &progress{})
	p.refusal, p.cause, p.delay.Max = nil, cause, backoff.Default().Max
	switch {
	case errors.As(cause, &p.refusal):
		if p.refusal.outcome != enrol.Busy {
			p.delay.Max = enrolInterval
		}
	case offer == j.search.ownKeys:
		p.delay.Max = enrolInterval
	case errors.Is(cause, kubeapi.ErrRejected):
		cause = problem.Errorf("%w, which has expired or was deleted", cause).
			WithRemedy("make a new one with 'imgbuild cluster token' or 'kubeadm token create'")
	}
	p.due = time.Now().Add(p.delay.Next())
	if p.refusal != nil && p.refusal == j.firstRefusal() {
		cause = nil // The state says it.
	}
	j.Node.Report.Notice(offer.Source, cause)
	if p.refusal == nil || p.refusal.outcome == enrol.Refused {
		offer.Refused()
	}
}

// firstRefusal returns the controller's word on the best offer that it has had, or nil.
func (j *Joiner) firstRefusal() *refusal {
	for _, offer := range j.offers() {
		if p := j.search.progress[offer]; p != nil && p.refusal != nil {
			return p.refusal
		}
	}
	return nil
}

// stickProfile returns a stick's node.toml, unless the stick is for another cluster.
func (j *Joiner) stickProfile(policy trust.Policy) *source.Offer {
	for _, offer := range j.search.watcher.Offers() {
		if offer.Profile != nil && (offer.Credential == nil || !policy.Contradicts(offer.Credential)) {
			return offer
		}
	}
	return nil
}

// AwaitFirstScan returns once the sticks that were plugged in at boot have been read.
func (j *Joiner) AwaitFirstScan(ctx context.Context) {
	select {
	case <-j.search.watcher.Scanned():
	case <-ctx.Done():
	}
}
