package agent

import (
	"context"
	"errors"

	"imgbuild/firstboot/internal/host/nodefile"
	"imgbuild/firstboot/internal/identity"
	"imgbuild/firstboot/internal/identity/state"
	"imgbuild/firstboot/internal/join/source"
	"imgbuild/firstboot/internal/join/trust"
	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/enrol"
	"imgbuild/internal/text/problem"
)

// joinPortTries is how often the join URL must be out of reach before a token is used
// straight on the API. A controller starts a moment after its API server.
const joinPortTries = 3

// candidate is a credential that its cluster has accepted, and the node that it would make.
type candidate struct {
	offer   *source.Offer
	access  kubeapi.Access
	dns     kubelet.DNS
	name    string
	profile state.Profile
	// controlled says that the cluster runs imgbuild-controller.
	controlled bool
	// answer is set if the credential came from the join URL.
	answer *enrol.Answer
	// founding is empty if the cluster names none.
	founding string
}

// admit tries an offer on its cluster before the node is changed in any way.
func (a *agent) admit(ctx context.Context, offer *source.Offer, t *trial) (*candidate, error) {
	found, err := a.tryOffer(ctx, offer, t)
	if err != nil {
		return nil, err
	}
	deviceKeyOnly := offer == a.search.unaided && !nodefile.Exists(a.root, enrol.FleetKeyPath)
	found.founding, err = foundingOf(ctx, found, a.state.Founding, deviceKeyOnly)
	return found, err
}

func (a *agent) tryOffer(ctx context.Context, offer *source.Offer, t *trial) (*candidate, error) {
	if offer == a.search.unaided {
		return a.enrolUnaided(ctx, offer)
	}
	found, err := a.checkOffer(ctx, offer)
	if err != nil || !found.controlled || found.access.Token == "" {
		return found, err
	}
	enrolled, err := a.enrolWithToken(ctx, offer, found.access)
	if !errors.Is(err, errNoController) {
		t.unanswered = 0
	} else if t.unanswered++; t.unanswered >= joinPortTries {
		return found, nil
	}
	return enrolled, err
}

func (a *agent) checkOffer(ctx context.Context, offer *source.Offer) (*candidate, error) {
	access, err := a.policy().Resolve(ctx, offer.Credential)
	if err != nil {
		return nil, err
	}
	client, err := kubeapi.New(access)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	if err := checkCredential(ctx, client); err != nil {
		return nil, err
	}
	public, err := client.ConfigMap(ctx, clusterstate.PublicNamespace, clusterstate.PublicName)
	if err != nil && !kubeapi.Withheld(err) {
		return nil, err
	}
	found := &candidate{offer: offer, access: access, controlled: public[clusterstate.NodeSettingsKey] != ""}
	found.profile, found.name = a.proposal(offer, trust.Pins(access.CA))
	found.dns, err = clusterDNS(ctx, client)
	return found, err
}

func checkCredential(ctx context.Context, client *kubeapi.Client) error {
	allowed, err := client.MayRequestCertificate(ctx)
	if kubeapi.Withheld(err) {
		return nil // The cluster will not say. The kubelet will find out.
	}
	if err == nil && !allowed {
		return problem.New("the credential may not request a node certificate",
			"use a token of the group system:bootstrappers:kubeadm:default-node-token, or bind its group to system:node-bootstrapper")
	}
	return err
}

// proposal returns the node.toml that goes with an offer, and the name that follows from it.
func (a *agent) proposal(offer *source.Offer, pins []string) (state.Profile, string) {
	if a.state.NameFixed {
		return a.state.Stick, a.state.Name // It has been a node before, and comes back as the same one.
	}
	proposed := *a.state
	if offer.Profile != nil {
		proposed.Stick = *offer.Profile
	} else if other := a.stickProfile(trust.Policy{Pins: pins}); other != nil {
		proposed.Stick = *other.Profile
	}
	return proposed.Stick, identity.ChooseName(a.root, &proposed, a.config.Name, a.image.Role)
}

// adopt stores what a candidate makes of the node.
func (a *agent) adopt(found *candidate) error {
	a.state.Stick, a.state.Endpoint, a.state.Revoked = found.profile, "", false
	a.state.Founding, a.founding = found.founding, foundingCheck{}
	if found.controlled {
		a.state.Endpoint = endpointOf(found.access.Server)
	}
	if found.answer == nil {
		return a.setName(found.name, a.state.NameFixed)
	}
	// The cluster has tied the name to the device key, so there is no going back.
	a.state.CAPins = trust.Pins(found.access.CA)
	a.state.Row = state.Row{Taints: found.answer.Taints, Address: found.answer.Address}
	return a.setName(found.name, true)
}
