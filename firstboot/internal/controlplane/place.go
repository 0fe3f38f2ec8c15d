package controlplane

import (
	"cmp"
	"context"
	"net/netip"
	"strings"

	"imgbuild/firstboot/internal/host/address"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
)

var errLive = problem.New("a live system keeps nothing, so it cannot be one of several control planes", "use a raw or qcow2 image")

// place finds the machine's row in the inventory, and holds its address.
type place struct {
	*store
	system
	options Options
	peers   *peers

	// own is the address that the control plane serves on.
	own netip.Addr
	// configured is the name and the Spec's digest that the kubelet was last told.
	configured string
	// others are held while the site is renumbered.
	others address.Set
}

// rowIn returns the machine's row, which for a lone control plane may have only a name. One
// that has held data keeps its name, which is in etcd and in its certificates.
func (p *place) rowIn(spec spec) (clusterspec.Row, error) {
	row, found := spec.Inventory.Match(p.options.Hardware, p.options.Name)
	if p.record.HeldData {
		row, found = spec.Inventory.Named(p.name)
	}
	switch {
	case spec.several() && p.options.Live:
		return row, errLive
	case found:
		return row, nil
	case p.record.HeldData && spec.several():
		return row, waiting(problem.Errorf("%s is a control plane under that name, and the inventory lists only %s", p.name, strings.Join(spec.names(), ", ")).
			WithRemedy("list it as %s, and run 'imgbuild cluster apply'", p.name))
	case p.record.HeldData:
		return clusterspec.Row{Name: p.name}, nil
	case spec.several():
		serial := cmp.Or(p.options.Hardware.Serial, "it has none")
		macs := cmp.Or(strings.Join(p.options.Hardware.MACs, ", "), "it has none")
		return row, waiting(problem.Errorf("is none of the inventory's control planes (%s)", strings.Join(spec.names(), ", ")).
			WithRemedy("put its serial number (%s) or a MAC (%s) into its row, then run 'imgbuild cluster apply' or, before there is a "+
				"cluster, build the image again", serial, macs))
	}
	return clusterspec.Row{Name: p.options.Name}, nil
}

// take gives the machine its name and its address, and a lone one the endpoint too.
func (p *place) take(ctx context.Context) error {
	row, err := p.rowIn(p.spec)
	if err != nil {
		return err
	}
	p.update(func() { p.name = row.Name })
	if p.spec.several() {
		if err := p.endpoint.Disown(); err != nil {
			return err
		}
	}
	own, err := p.takeAddress(ctx, row)
	if err == nil && !p.spec.several() {
		err = p.takeEndpoint(ctx, own)
	}
	if err != nil {
		return err
	}
	p.own = own
	p.report.Notice("addresses for the renumbering", p.holdOthers(ctx, p.spec))
	if p.isUp() || p.configured == p.name+p.spec.digest {
		return nil
	}
	if err := p.options.Kubelet.Configure(p.name, p.spec.Spec); err != nil {
		return err
	}
	p.configured = p.name + p.spec.digest
	return nil
}

func (p *place) holdOthers(ctx context.Context, spec spec) error {
	virtual, _ := p.spec.VirtualIP()
	return p.others.Hold(ctx, spec.AddressesInMove(p.name), p.spec.pods, p.own, virtual)
}

// prepareMove fails if another machine has one of the addresses that next announces.
func (p *place) prepareMove(ctx context.Context, next spec) error {
	if next.Move.Step != clusterspec.MoveAnnounced {
		return nil
	}
	if err := p.holdOthers(ctx, next); err != nil {
		return err
	}
	to, err := netip.ParseAddrPort(next.Move.To)
	if err == nil && next.Move.To != next.Move.From && !next.LoadBalancer && next.several() && address.Answers(ctx, to.Addr()) {
		return problem.Errorf("another machine has the new endpoint %s", to.Addr()).WithRemedy("choose a free address")
	}
	return nil
}

// takeEndpoint looks for another holder of an mDNS name first, since afterwards the name leads here.
func (p *place) takeEndpoint(ctx context.Context, own netip.Addr) error {
	if p.spec.UsesMDNS() && !p.record.HeldData && !p.endpoint.Answers() {
		if holders := p.peers.ask(ctx, []string{p.spec.EndpointHost()}); len(holders.answers) > 0 {
			return endpointTaken(holders.answers[0].Name, p.spec)
		}
	}
	return p.endpoint.Own(ctx, p.spec.Spec, own, p.spec.pods)
}

func (p *place) takeAddress(ctx context.Context, row clusterspec.Row) (netip.Addr, error) {
	virtual, ours := p.spec.VirtualIP()
	if row.Address.IsValid() && (!ours || row.Address.Addr() != virtual) {
		return row.Address.Addr(), p.addresses.Hold(ctx, row.Address, p.spec.pods)
	}
	err := p.addresses.Drop()
	if ours || err != nil {
		return virtual, err
	}
	return p.addresses.MainAddress(ctx, p.spec.pods, p.options.NodeCIDR)
}

func (p *place) local() netip.AddrPort { return netip.AddrPortFrom(p.own, p.spec.port) }
func endpointTaken(by string, spec spec) error {
	return problem.Errorf("another machine (%s) already has the cluster's endpoint %s", by, spec.EndpointHost()).
		WithRemedy("switch it off, or to add control planes list them all in the inventory and run 'imgbuild cluster apply'")
}
