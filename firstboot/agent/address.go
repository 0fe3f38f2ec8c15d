package agent

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"time"

	"imgbuild/firstboot/internal/backoff"
	"imgbuild/internal/text/problem"
)

// heldAddress is the inventory's address, as far as the machine has it.
type heldAddress struct {
	prefix  netip.Prefix
	release func() error
	// wanted is tried again when due, if it could not be taken.
	wanted netip.Prefix
	delay  backoff.Backoff
	due    time.Time
}

// nodeAddress chooses the address that the Node advertises. It may find none.
func (a *agent) nodeAddress(ctx context.Context, server string) (netip.Addr, error) {
	if a.isControlPlane() {
		// Its kubelet talks to the API server on its own machine.
		if own, err := netip.ParseAddrPort(endpointOf(server)); err == nil && own.Addr().IsGlobalUnicast() {
			return own.Addr(), nil
		}
	} else if a.holdAddress(ctx); a.held.prefix.IsValid() {
		return a.held.prefix.Addr(), nil
	}
	if address, err := a.addressInNodeCIDR(); address.IsValid() || err != nil {
		return address, err
	}
	return sourceAddress(ctx, server), nil
}

// holdAddress brings the machine in step with its row. An address that cannot be had leaves
// the node on the one that it has, where a corrected inventory still reaches it.
func (a *agent) holdAddress(ctx context.Context) {
	const subject = "inventory address"
	h, wanted := &a.held, a.state.Row.Address
	if wanted != h.wanted {
		h.wanted, h.delay, h.due = wanted, a.newBackoff(), time.Time{}
		a.report.Notice(subject, nil)
	}
	if wanted.Addr() == h.prefix.Addr() || time.Now().Before(h.due) {
		return
	}
	next := heldAddress{prefix: wanted, wanted: wanted}
	var err error
	if wanted.IsValid() {
		pods, _ := netip.ParsePrefix(a.member.settings.PodSubnet) // Unknown until the node has joined.
		if next.release, err = a.host.HoldAddress(ctx, wanted, pods); err != nil {
			h.due = time.Now().Add(h.delay.Next())
			a.report.Notice(subject, err)
			return
		}
	}
	if h.release != nil {
		err = h.release()
		if a.member.client != nil {
			a.member.client.Close() // Its connection may be from the old address.
		}
	}
	*h = next
	a.report.Notice(subject, err)
}

// addressInNodeCIDR returns the zero address when no range is set.
func (a *agent) addressInNodeCIDR() (netip.Addr, error) {
	if a.config.Network.NodeCIDR == "" {
		return netip.Addr{}, nil
	}
	within, err := netip.ParsePrefix(a.config.Network.NodeCIDR)
	if err != nil {
		return netip.Addr{}, problem.Errorf("node_cidr is damaged (%w)", err).WithRemedy("build the image again")
	}
	addresses, err := a.host.Addresses()
	if err != nil {
		return netip.Addr{}, err
	}
	endpoint, _ := netip.ParseAddrPort(a.join.Endpoint) // It may be a name.
	addresses = slices.DeleteFunc(addresses, func(own netip.Addr) bool { return !within.Contains(own) || own == endpoint.Addr() })
	switch {
	case len(addresses) == 0:
		return netip.Addr{}, waiting{problem.Errorf("%s has no address in %s, its node_cidr", a.state.Name, within).
			WithRemedy("check that network's cable and DHCP server")}
	case slices.Contains(addresses, a.kubelet.address):
		return a.kubelet.address, nil
	}
	return addresses[0], nil
}

// sourceAddress returns this machine's address on the route to the API server, if there
// is one. The kubelet alone finds none on a network without a default route.
func sourceAddress(ctx context.Context, server string) netip.Addr {
	dialer := net.Dialer{Timeout: 5 * time.Second}
	// Connecting a UDP socket chooses a route and sends nothing.
	conn, err := dialer.DialContext(ctx, "udp", endpointOf(server))
	if err != nil {
		return netip.Addr{}
	}
	defer conn.Close()
	if local, err := netip.ParseAddrPort(conn.LocalAddr().String()); err == nil && local.Addr().IsGlobalUnicast() {
		return local.Addr().Unmap()
	}
	return netip.Addr{}
}
