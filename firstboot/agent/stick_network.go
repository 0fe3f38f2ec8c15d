package agent

import (
	"context"
	"fmt"

	"imgbuild/internal/osimage/distro"
	"imgbuild/internal/osimage/netconf"
)

// takeStickNetwork gives the machine the network of a stick's node.toml, in place of any other.
// A joined node takes it only from a file with its name, or a stick that is handed round would
// give two nodes one address.
func (a *agent) takeStickNetwork(ctx context.Context) {
	const subject = "the stick's network"
	offer := a.stickProfile(a.policy())
	if offer == nil || offer.Profile.Network == nil {
		a.report.Notice(subject, nil)
		return
	}
	if offer == a.networkFrom {
		return
	}
	if a.state.NameFixed && offer.Profile.Name != a.state.Name {
		if a.networkFrom == nil {
			a.report.Notice(subject, fmt.Errorf("a node that has its name takes it only from a node.toml with name = %q", a.state.Name))
		}
		return
	}
	facts := distro.Of(a.image.Distro)
	changed, err := netconf.Write(a.root, facts, *offer.Profile.Network, func() string { return netconf.FirstLink(ctx) })
	if a.networkStale = a.networkStale || changed; err == nil && a.networkStale {
		reload := netconf.Reload(facts)
		_, err = a.host.Run(ctx, reload[0], reload[1:]...)
	}
	if a.report.Notice(subject, err); err == nil {
		a.networkFrom, a.networkStale = offer, false
	}
}
