package agent

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"imgbuild/firstboot/internal/controlplane"
	"imgbuild/firstboot/internal/host/clock"
	"imgbuild/firstboot/internal/host/hardware"
	"imgbuild/firstboot/internal/host/systemd"
	"imgbuild/firstboot/internal/identity"
	"imgbuild/firstboot/internal/identity/state"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/prepare"
	"imgbuild/internal/text/problem"
)

func (p program) run(ctx context.Context) error {
	if err := p.checkIsNode(); err != nil {
		return err
	}
	newAgent(p.root, p.host, p.stdout).run(ctx)
	return nil
}

func (p program) preflight(ctx context.Context, node *identity.Node) error {
	if !controlplane.IsMember(p.root) {
		return problem.New("this machine is not a control plane with etcd data", "see 'imgbuild-firstboot status'")
	}
	say := func(line string) { fmt.Fprintln(p.stdout, line) }
	if err := controlplane.Preflight(ctx, node.Image, say); err != nil {
		return err
	}
	say("All of them accept their flags and the data.")
	return nil
}

func (p program) prepare(ctx context.Context, node *identity.Node) error {
	return prepare.Once(ctx, node, p.host.Run)
}

func (p program) restoreIdentity(ctx context.Context, _ *identity.Node) error {
	saved, err := state.Load(p.root)
	if err != nil {
		return err
	}
	if len(saved.SetAside) == 0 {
		return identity.ErrNothingSetAside
	}
	for _, unit := range []string{systemd.AgentUnit, kubelet.Unit} {
		if err := p.host.Stop(ctx, unit); err != nil {
			return err
		}
	}
	// The agent may have written since.
	if saved, err = state.Load(p.root); err != nil {
		return err
	}
	if err := identity.Restore(p.root, saved, hardware.ReadID(p.root)); err != nil {
		return err
	}
	_, err = fmt.Fprintf(p.stdout, "This machine is %s again. Make sure that no other machine runs under that name, then reboot.\n", saved.Name)
	return err
}

// rejoin keeps the agent from acting on its record while that changes.
func (p program) rejoin(ctx context.Context, _ *identity.Node) error {
	if err := controlplane.CheckRemoved(p.root); err != nil {
		return err
	}
	if err := p.host.Stop(ctx, systemd.AgentUnit); err != nil {
		return err
	}
	if err := errors.Join(controlplane.Rejoin(p.root), p.host.Start(ctx, systemd.AgentUnit)); err != nil {
		return err
	}
	_, err := fmt.Fprintln(p.stdout, "The old etcd data is set aside, and this machine joins as a new member. 'imgbuild-firstboot status' shows how far it is.")
	return err
}

func checkAPI(ctx context.Context, server string) error {
	address, err := netip.ParseAddrPort(server)
	if err != nil {
		return problem.Errorf("%q is not an IP address with a port", server).WithRemedy("give one like 192.168.1.11:6443")
	}
	return controlplane.CheckAPI(ctx, address)
}

func (p program) setClock(node *identity.Node, text string) error {
	to, err := time.Parse(time.RFC3339, text)
	if err != nil {
		return problem.New("that is no time with a zone", "write it as 'date -Iseconds' prints it, like 2030-05-03T14:00:00Z")
	}
	keeper := clock.Keeper{Root: p.root, System: p.host, Built: node.Image.Created, Say: func(line string) { fmt.Fprintln(p.stdout, "Clock:", line) }}
	return keeper.Set(to)
}
