package join

import (
	"context"
	"errors"

	"imgbuild/firstboot/internal/identity"
	"imgbuild/firstboot/internal/identity/state"
	"imgbuild/firstboot/internal/join/source"
	"imgbuild/firstboot/internal/join/trust"
	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/enrol"
	"imgbuild/internal/sys/fileio"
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
func (j *Joiner) admit(ctx context.Context, offer *source.Offer, p *progress) (*candidate, error) {
	found, err := j.tryOffer(ctx, offer, p)
	if err != nil {
		return nil, err
	}
	deviceKeyOnly := offer == j.search.ownKeys && !fileio.Exists(j.Node.Root, enrol.FleetKeyPath)
	found.founding, err = foundingOf(ctx, found, j.Node.State.Founding, deviceKeyOnly)
	return found, err
}

func (j *Joiner) tryOffer(ctx context.Context, offer *source.Offer, p *progress) (*candidate, error) {
	if offer == j.search.ownKeys {
		return j.enrolWithOwnKeys(ctx, offer)
	}
	found, err := j.checkOffer(ctx, offer)
	if err != nil || !found.controlled || found.access.Token == "" {
		return found, err
	}
	enrolled, err := j.enrolWithToken(ctx, offer, found.access)
	if !errors.Is(err, errNoController) {
		p.unanswered = 0
		return enrolled, err
	}
	p.unanswered++
	if p.unanswered >= joinPortTries {
		return found, nil
	}
	return enrolled, err
}

func (j *Joiner) checkOffer(ctx context.Context, offer *source.Offer) (*candidate, error) {
	access, err := j.Policy().Resolve(ctx, offer.Credential)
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
	if err != nil && !kubeapi.IsMissingOrForbidden(err) {
		return nil, err
	}
	found := &candidate{offer: offer, access: access, controlled: public[clusterstate.NodeSettingsKey] != ""}
	found.profile, found.name = j.proposal(offer, trust.Pins(access.CA))
	found.dns, err = kubelet.ClusterDNS(ctx, client)
	return found, err
}

func checkCredential(ctx context.Context, client *kubeapi.Client) error {
	allowed, err := client.MayRequestCertificate(ctx)
	if kubeapi.IsMissingOrForbidden(err) {
		return nil // The cluster will not say. The kubelet will find out.
	}
	if err == nil && !allowed {
		return problem.New("the credential may not request a node certificate",
			"use a token of the group system:bootstrappers:kubeadm:default-node-token, or bind its group to system:node-bootstrapper")
	}
	return err
}

// proposal returns the node.toml that goes with an offer, and the name that follows from it.
func (j *Joiner) proposal(offer *source.Offer, pins []string) (state.Profile, string) {
	if j.Node.State.NameFixed {
		return j.Node.State.Stick, j.Node.State.Name // It has been a node before, and comes back as the same one.
	}
	proposed := *j.Node.State
	if offer.Profile != nil {
		proposed.Stick = *offer.Profile
	} else if other := j.stickProfile(trust.Policy{Pins: pins}); other != nil {
		proposed.Stick = *other.Profile
	}
	return proposed.Stick, identity.ChooseName(j.Node.Root, &proposed, j.Node.Config.Name, j.Node.Image.Role)
}

// adopt stores what a candidate makes of the node.
func (j *Joiner) adopt(found *candidate) error {
	j.Node.State.Stick, j.Node.State.Endpoint, j.Node.State.Revoked = found.profile, "", false
	j.Node.State.Founding, j.founding = found.founding, foundingCheck{}
	if found.controlled {
		j.Node.State.Endpoint = kubeapi.EndpointOf(found.access.Server)
	}
	if found.answer == nil {
		return j.Node.SetName(found.name, j.Node.State.NameFixed)
	}
	// The cluster has tied the name to the device key, so there is no going back.
	j.Node.State.CAPins = trust.Pins(found.access.CA)
	j.Node.State.Row = state.Row{Taints: found.answer.Taints, Address: found.answer.Address}
	return j.Node.SetName(found.name, true)
}
