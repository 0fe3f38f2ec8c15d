package clusterspec

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"imgbuild/pkg/nodeconfig"
)

// Host is what the cluster sets in a node's OS.
type Host struct {
	// SSHKeys are lines for root's authorized_keys.
	SSHKeys []string          `json:"sshKeys,omitempty"`
	DNS     []string          `json:"dns,omitempty"`
	NTP     []string          `json:"ntp,omitempty"`
	Sysctl  map[string]string `json:"sysctl,omitempty"`
}

// Hosts has the settings of all nodes, and those of single pools.
type Hosts struct {
	All   Host            `json:"all,omitzero"`
	Pools map[string]Host `json:"pools,omitempty"`
}

// IsZero reports whether nothing is set.
func (h Hosts) IsZero() bool {
	return len(h.Pools)+len(h.All.SSHKeys)+len(h.All.DNS)+len(h.All.NTP)+len(h.All.Sysctl) == 0
}

// Of returns the settings of a pool's nodes. A pool adds keys and sysctls, and replaces the lists of servers.
func (h Hosts) Of(pool string) Host {
	host, own := h.All, h.Pools[pool]
	host.SSHKeys = slices.Compact(slices.Sorted(slices.Values(slices.Concat(host.SSHKeys, own.SSHKeys))))
	if len(own.DNS) > 0 {
		host.DNS = own.DNS
	}
	if len(own.NTP) > 0 {
		host.NTP = own.NTP
	}
	host.Sysctl = map[string]string{}
	maps.Copy(host.Sysctl, h.All.Sysctl)
	maps.Copy(host.Sysctl, own.Sysctl)
	return host
}

// The keys of Spec.Setups that describe a network. They are the inventory's columns.
const (
	ColumnGateway  = "gateway"
	ColumnDNS      = "dns"
	ColumnVLAN     = "vlan"
	ColumnBond     = "bond"
	ColumnBondMode = "bond_mode"
)

// NetworkOf returns what a row says of its machine's network. An installation from that row gives the same.
func (s Spec) NetworkOf(row Row) nodeconfig.Network {
	columns := s.Setups[row.Name]
	n := nodeconfig.Network{
		Gateway: columns[ColumnGateway], DNS: slices.Collect(strings.FieldsSeq(columns[ColumnDNS])),
		Bond: slices.Collect(strings.FieldsSeq(columns[ColumnBond])), BondMode: columns[ColumnBondMode],
	}
	n.VLAN, _ = strconv.Atoi(columns[ColumnVLAN]) // Most rows have none.
	if row.Address.IsValid() && !row.Address.IsSingleIP() {
		n.Address, n.KeepDHCP = row.Address.String(), n.Gateway == ""
	}
	if len(n.Bond) == 0 && (n.Address != "" || n.VLAN != 0) {
		n.Interface = row.MAC
	}
	return n
}
