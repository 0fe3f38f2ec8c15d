// Package endpoint makes the cluster's endpoint lead to a control plane. A lone one holds the
// address itself or answers for the name. Several leave the address to keepalived. A load
// balancer or a name in DNS is the user's.
package endpoint

import (
	"context"
	"errors"
	"io"
	"net/netip"
	"reflect"

	"imgbuild/firstboot/internal/host/address"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
)

// Keeper is one machine's part in holding the endpoint. Each method does nothing when all is as it asks.
type Keeper struct {
	holder  address.Holder
	sharing *vrrp

	responders []io.Closer
	answer     netip.Addr
}

func alone(a netip.Addr) netip.Prefix { return netip.PrefixFrom(a, a.BitLen()) }

// Own is for a lone control plane, which serves on own.
func (k *Keeper) Own(ctx context.Context, spec clusterspec.Spec, own netip.Addr, pods netip.Prefix) error {
	if err := k.Yield(ctx); err != nil {
		return err
	}
	if spec.UsesMDNS() {
		return k.answerFor(spec.EndpointHost(), own)
	}
	virtual, ours := spec.VirtualIP()
	if !ours {
		return k.holder.Drop()
	}
	wanted := alone(virtual)
	for _, row := range spec.Inventory.ControlPlanes() {
		if row.Address.Addr() == virtual {
			wanted = row.Address // It may tell the network's size.
		}
	}
	err := k.holder.Hold(ctx, wanted, pods)
	if taken, ok := errors.AsType[*address.TakenError](err); ok {
		return problem.Errorf("another machine (%s) already has the cluster's endpoint %s", taken.Owner, virtual).
			WithRemedy("switch it off, or keep that address out of the DHCP pool")
	}
	return err
}

// Disown ends Own.
func (k *Keeper) Disown() error { return errors.Join(k.stopAnswering(), k.holder.Drop()) }

// Share is for one of several, whose API server listens on local.
func (k *Keeper) Share(ctx context.Context, spec clusterspec.Spec, local netip.AddrPort, pods netip.Prefix) error {
	virtual, ours := spec.VirtualIP()
	if !ours {
		return k.Yield(ctx)
	}
	wanted := newVRRP(virtual, local, spec.Inventory.ControlPlanes())
	// A VLAN or a bond may have taken the address over.
	if link, err := address.LinkWith(local.Addr()); err == nil {
		wanted.linkIndex = link.Index
	}
	if reflect.DeepEqual(k.sharing, &wanted) {
		return nil
	}
	k.sharing = nil
	if err := startKeepalived(ctx, wanted, pods); err != nil {
		return err
	}
	k.sharing = &wanted
	return nil
}

// Yield ends Share.
func (k *Keeper) Yield(ctx context.Context) error {
	k.sharing = nil
	return stopKeepalived(ctx)
}
