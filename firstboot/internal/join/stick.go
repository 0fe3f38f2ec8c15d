package join

import (
	"context"
	"fmt"

	"imgbuild/internal/osimage/distro"
	"imgbuild/internal/osimage/netconf"
	"imgbuild/internal/text/problem"
)

// ApplyStick gives a joined node the labels and the network of a stick's node.toml.
func (j *Joiner) ApplyStick(ctx context.Context) {
	j.takeStickLabels()
	j.takeStickNetwork(ctx)
}

// FixName gives a control plane its network and its final name, from a stick if there is one.
func (j *Joiner) FixName(ctx context.Context) error {
	j.takeStickNetwork(ctx)
	if j.Node.State.NameFixed {
		return nil
	}
	if offer := j.stickProfile(j.Policy()); offer != nil {
		j.Node.State.Stick = *offer.Profile
	}
	return j.Node.SetName(j.Node.ChooseName(), true)
}

// takeStickLabels lets a stick relabel a joined node. Its name and taints come too late.
func (j *Joiner) takeStickLabels() {
	var err error
	switch offer := j.stickProfile(j.Policy()); {
	case offer == nil:
	case offer.Profile.Name != "" && offer.Profile.Name != j.Node.State.Name:
		err = problem.Errorf("it is for %s, and this node has joined as %s", offer.Profile.Name, j.Node.State.Name).
			WithRemedy("remove the name to apply its labels here")
	default:
		j.Node.State.Stick.Labels = offer.Profile.Labels
		err = j.Node.Save()
	}
	j.Node.Report.Notice("node.toml", err)
}

// takeStickNetwork gives the machine the network of a stick's node.toml, in place of any other.
// A joined node takes it only from a file with its name, or a stick that is handed round would
// give two nodes one address.
func (j *Joiner) takeStickNetwork(ctx context.Context) {
	const subject = "the stick's network"
	offer := j.stickProfile(j.Policy())
	if offer == nil || offer.Profile.Network == nil {
		j.Node.Report.Notice(subject, nil)
		return
	}
	if offer == j.networkFrom {
		return
	}
	if j.Node.State.NameFixed && offer.Profile.Name != j.Node.State.Name {
		if j.networkFrom == nil {
			j.Node.Report.Notice(subject, fmt.Errorf("a node that has its name takes it only from a node.toml with name = %q", j.Node.State.Name))
		}
		return
	}
	facts := distro.Of(j.Node.Image.Distro)
	if err := netconf.CheckWiFi(j.Node.Root, *offer.Profile.Network); err != nil {
		j.Node.Report.Notice(subject, err)
		return
	}
	changed, err := netconf.Write(j.Node.Root, facts, *offer.Profile.Network, func() string { return netconf.FirstLink(ctx) })
	j.networkStale = j.networkStale || changed
	if err == nil && j.networkStale {
		reload := netconf.Reload(j.Node.Root, facts)
		_, err = j.Host.Run(ctx, reload[0], reload[1:]...)
	}
	if err == nil && changed {
		j.Node.State.Network = offer.Profile.Network
		err = j.Node.Save()
	}
	j.Node.Report.Notice(subject, err)
	if err == nil {
		j.networkFrom, j.networkStale = offer, false
	}
}
