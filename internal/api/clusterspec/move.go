package clusterspec

import (
	"net/netip"
	"slices"
)

// Move takes a site to other addresses. Each machine holds its old and its new address throughout, so that all
// reach each other whichever has switched.
type Move struct {
	Step MoveStep `json:"step"`
	// From and To are the endpoints. They are the same if only control planes move.
	From string `json:"from"`
	To   string `json:"to"`
	// Addresses has both addresses of each row that changes its own.
	Addresses map[string][]netip.Prefix `json:"addresses,omitempty"`
}

// MoveStep is how far a Move is. It is empty if there is none.
type MoveStep string

// The steps.
const (
	// MoveAnnounced is in a Spec that still has the old addresses.
	MoveAnnounced MoveStep = "announced"
	// MoveSwitching lasts while the control planes restart. No node tries new settings meanwhile.
	MoveSwitching MoveStep = "switching"
	// MoveFollowing lasts while the nodes take the networks of their rows.
	MoveFollowing MoveStep = "following"
)

// AddressesInMove returns those that the control plane of a row holds during a Move. A lone one holds the endpoints too.
func (s Spec) AddressesInMove(row string) []netip.Prefix {
	held := slices.Clone(s.Move.Addresses[row])
	if s.LoadBalancer || len(s.Inventory.ControlPlanes()) > 1 {
		return held
	}
	for _, text := range []string{s.Move.From, s.Move.To} {
		if endpoint, err := netip.ParseAddrPort(text); err == nil && endpoint.Addr().IsGlobalUnicast() {
			held = append(held, netip.PrefixFrom(endpoint.Addr(), endpoint.Addr().BitLen()))
		}
	}
	return held
}
