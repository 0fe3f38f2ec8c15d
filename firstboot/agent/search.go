package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"imgbuild/firstboot/internal/api"
	"imgbuild/firstboot/internal/backoff"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/source"
	"imgbuild/firstboot/internal/trust"
	"imgbuild/pkg/nodeconfig"
)

// search is the look-out for a credential.
type search struct {
	watcher *source.Watcher
	// wanted is false while only a stick's node.toml is of interest.
	wanted bool
	// leftover is the agent's own copy of a credential, from a join that was cut short.
	leftover *source.Offer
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
}

// candidate is an offer that its cluster has accepted.
type candidate struct {
	offer  *source.Offer
	access api.Access
	dns    kubelet.DNS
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
		options.URLs = source.URLs(a.root, a.config.Join.URL, guestURL)
		options.Pinned = len(a.policy().Pins) > 0
		a.search.leftover, _ = source.ReadFile(a.root, kubelet.BootstrapPath) // If it is damaged, another source will do.
	}
	a.search.watcher, a.search.wanted = source.Watch(ctx, options), wantCredential
}

func (a *agent) stopWatching() {
	if a.search.watcher != nil {
		a.search.watcher.Close()
	}
	a.report.Notice(kubelet.BootstrapPath, nil)
	a.search = search{}
}

func (a *agent) policy() trust.Policy {
	policy := trust.Policy{Endpoint: a.config.Join.Endpoint, Pins: a.config.Join.CAPins}
	if len(a.state.CAPins) > 0 {
		policy.Pins = a.state.CAPins
	}
	return policy
}

// findCandidate tries each offer that is due, and returns the first that works.
func (a *agent) findCandidate(ctx context.Context, unusedOnly bool) *candidate {
	offers := a.search.watcher.Offers()
	if a.search.leftover != nil {
		offers = append(offers, a.search.leftover)
	}
	trials := map[*source.Offer]*trial{}
	for _, offer := range offers {
		if trials[offer] = a.search.trials[offer]; trials[offer] == nil {
			trials[offer] = &trial{delay: a.newBackoff()}
		}
	}
	a.search.trials = trials
	for _, offer := range offers {
		t := trials[offer]
		if offer.Credential == nil || time.Now().Before(t.due) || unusedOnly && t.used {
			continue
		}
		found, err := a.admit(ctx, offer)
		if ctx.Err() != nil {
			return nil
		}
		if err == nil {
			a.report.Notice(offer.Source, nil)
			return found
		}
		a.refuse(offer, err)
	}
	return nil
}

func (a *agent) refuse(offer *source.Offer, cause error) {
	if errors.Is(cause, api.ErrRejected) {
		cause = fmt.Errorf("%w, which has expired or was deleted: make a new one with 'imgbuild cluster token' or 'kubeadm token create'", cause)
	}
	a.report.Notice(offer.Source, cause)
	if t := a.search.trials[offer]; t != nil {
		t.due = time.Now().Add(t.delay.Next())
	}
	offer.Refused()
}

// admit tries an offer on its cluster before the node is changed in any way.
func (a *agent) admit(ctx context.Context, offer *source.Offer) (*candidate, error) {
	access, err := a.policy().Resolve(ctx, offer.Credential)
	if err != nil {
		return nil, err
	}
	client, err := api.New(access)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	if err := checkCredential(ctx, client); err != nil {
		return nil, err
	}
	dns, err := clusterDNS(ctx, client)
	return &candidate{offer: offer, access: access, dns: dns}, err
}

func checkCredential(ctx context.Context, client *api.Client) error {
	allowed, err := client.MayRequestCertificate(ctx)
	if api.Withheld(err) {
		return nil // The cluster will not say. The kubelet will find out.
	}
	if err == nil && !allowed {
		return errors.New("the credential may not request a node certificate: " +
			"use a token of the group system:bootstrappers:kubeadm:default-node-token, or bind its group to system:node-bootstrapper")
	}
	return err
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
