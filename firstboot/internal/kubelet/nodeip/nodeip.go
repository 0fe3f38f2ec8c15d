// Package nodeip chooses the address that a Node advertises, and holds the one that the inventory gives it.
package nodeip

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	"imgbuild/firstboot/internal/host/address"
	"imgbuild/firstboot/internal/identity"
	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/internal/sys/backoff"
	"imgbuild/internal/sys/dial"
	"imgbuild/internal/text/problem"
)

// Host has the machine's addresses.
type Host interface {
	Addresses() ([]netip.Addr, error)
	HoldAddress(ctx context.Context, wanted, pods netip.Prefix) (release func() error, err error)
	AbandonAddress(netip.Addr) error
}

// Chooser keeps the node's address.
type Chooser struct {
	Node *identity.Node
	Host Host
	// PodSubnet is unknown until the node has joined.
	PodSubnet netip.Prefix

	current netip.Addr
	changes int
	held    heldAddress
	others  address.Set
}

// heldAddress is the inventory's address, as far as the machine has it.
type heldAddress struct {
	prefix  netip.Prefix
	release func() error
	// wanted is tried again when due, if it could not be taken.
	wanted  netip.Prefix
	delay   backoff.Backoff
	due     time.Time
	failure error
}

// Missing is the lack of an address, which is no fault of the machine's and ends by itself.
type Missing struct{ error }

func (m Missing) Unwrap() error { return m.error }

// Current returns the last address that Update has found. It may be the zero address.
func (c *Chooser) Current() netip.Addr { return c.current }

// Changes counts how often the node has given up an address. Connections from before then are dead.
func (c *Chooser) Changes() int { return c.changes }

// Update chooses again, for a kubelet that talks to server.
func (c *Chooser) Update(ctx context.Context, server string) error {
	chosen, err := c.choose(ctx, server)
	if chosen.IsValid() {
		if c.current.IsValid() && c.current != chosen {
			c.changes++
		}
		c.current = chosen
	}
	return err
}

func (c *Chooser) choose(ctx context.Context, server string) (netip.Addr, error) {
	if c.Node.IsControlPlane() {
		// Its kubelet talks to the API server on its own machine.
		if own, err := netip.ParseAddrPort(kubeapi.EndpointOf(server)); err == nil && own.Addr().IsGlobalUnicast() {
			return own.Addr(), nil
		}
	} else {
		c.holdAddress(ctx)
		c.Node.Report.Notice("addresses for the renumbering", c.others.Hold(ctx, c.Node.State.Row.Others, c.PodSubnet, c.current, c.held.prefix.Addr()))
		if c.held.prefix.IsValid() {
			return c.held.prefix.Addr(), nil
		}
	}
	if chosen, err := c.addressInNodeCIDR(); chosen.IsValid() || err != nil {
		return chosen, err
	}
	return sourceAddress(ctx, server), nil
}

// TakeRowAddress is Update for a worker's new address. It fails if that cannot be had, and leaves nothing of the old one.
func (c *Chooser) TakeRowAddress(ctx context.Context) error {
	former, row := c.held.prefix.Addr(), c.Node.State.Row
	if c.holdAddress(ctx); c.held.prefix.Addr() != row.Address.Addr() {
		return cmp.Or(c.held.failure, ctx.Err())
	}
	if !former.IsValid() || former == row.Address.Addr() || len(row.Others) > 0 {
		return nil
	}
	return c.Host.AbandonAddress(former)
}

// holdAddress brings the machine in step with its row. An address that cannot be had leaves
// the node on the one that it has, where a corrected inventory still reaches it.
func (c *Chooser) holdAddress(ctx context.Context) {
	const subject = "inventory address"
	h, wanted := &c.held, c.Node.State.Row.Address
	if wanted != h.wanted {
		h.wanted, h.delay, h.due = wanted, backoff.Default(), time.Time{}
		c.Node.Report.Notice(subject, nil)
	}
	if wanted.Addr() == h.prefix.Addr() || time.Now().Before(h.due) {
		return
	}
	next := heldAddress{prefix: wanted, wanted: wanted}
	var err error
	if wanted.IsValid() {
		if next.release, err = c.Host.HoldAddress(ctx, wanted, c.PodSubnet); err != nil {
			h.due, h.failure = time.Now().Add(h.delay.Next()), err
			c.Node.Report.Notice(subject, err)
			return
		}
	}
	if h.release != nil {
		err = h.release()
		c.changes++
	}
	*h = next
	c.Node.Report.Notice(subject, err)
}

// addressInNodeCIDR returns the zero address when no range is set.
func (c *Chooser) addressInNodeCIDR() (netip.Addr, error) {
	if c.Node.Config.Network.NodeCIDR == "" {
		return netip.Addr{}, nil
	}
	within, err := netip.ParsePrefix(c.Node.Config.Network.NodeCIDR)
	if err != nil {
		return netip.Addr{}, problem.Errorf("node_cidr is damaged (%w)", err).WithRemedy("build the image again")
	}
	addresses, err := c.Host.Addresses()
	if err != nil {
		return netip.Addr{}, err
	}
	endpoint, _ := netip.ParseAddrPort(c.Node.Join().Endpoint) // It may be a name.
	addresses = slices.DeleteFunc(addresses, func(own netip.Addr) bool { return !within.Contains(own) || own == endpoint.Addr() })
	switch {
	case len(addresses) == 0:
		return netip.Addr{}, Missing{problem.Errorf("%s has no address in %s, its node_cidr", c.Node.State.Name, within).
			WithRemedy("check that network's cable and DHCP server")}
	case slices.Contains(addresses, c.current):
		return c.current, nil
	}
	return addresses[0], nil
}

// sourceAddress returns this machine's address on the route to the API server, if there
// is one. The kubelet alone finds none on a network without a default route.
func sourceAddress(ctx context.Context, server string) netip.Addr {
	// Connecting a UDP socket chooses a route and sends nothing.
	conn, err := dial.Within(5*time.Second)(ctx, "udp", kubeapi.EndpointOf(server))
	if err != nil {
		return netip.Addr{}
	}
	defer conn.Close()
	if local, err := netip.ParseAddrPort(conn.LocalAddr().String()); err == nil && local.Addr().IsGlobalUnicast() {
		return local.Addr().Unmap()
	}
	return netip.Addr{}
}
