package clusterdir

import (
	"fmt"
	"math/bits"
	"net/netip"
	"slices"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/cluster/inventory"
	"imgbuild/pkg/nodeconfig"
)

// maxNodes is what the largest range for pods below, a /10, holds.
const maxNodes = 1 << 14

// podSpaces are the networks that a wider pod subnet may grow to. A subnet is cut from the one that has its address.
var podSpaces = []string{"10.244.0.0/9", "172.28.0.0/12", "100.64.0.0/10", "fd00:10:244::/48"}

// NewSettingsFor is NewSettings with a pod subnet that holds so many nodes, and all of an inventory that is in dir already.
func NewSettingsFor(dir string, given nodeconfig.Cluster, nodes int) (nodeconfig.Cluster, error) {
	if nodes < 0 || nodes > maxNodes {
		return given, problem.Problem{Field: "--nodes", Cause: fmt.Sprintf("a cluster cannot have %d nodes", nodes),
			Remedy: fmt.Sprintf("give a number from 1 to %d", maxNodes)}
	}
	settings, err := NewSettings(dir, given)
	if err != nil {
		return settings, err
	}
	machines, _ := inventory.ReadDir(dir) // Its mistakes are for 'validate' to report.
	nodes = max(nodes, machines.Nodes())
	pods := netip.MustParsePrefix(settings.PodSubnet)
	length := inventory.NodePrefix(pods) - bits.Len(uint(nodes-1))
	if pods.Bits() <= length {
		return settings, nil
	}
	tooSmall := problem.Problem{Field: "--pod-subnet", Cause: fmt.Sprintf("%s is too small for %d nodes", pods, nodes),
		Remedy: fmt.Sprintf("give a /%d that your network does not use", length)}
	if given.PodSubnet != "" {
		return settings, tooSmall
	}
	used := []netip.Addr{endpointAddress(settings.Endpoint)}
	for _, row := range machines.Rows {
		used = append(used, row.Address.Addr())
	}
	services := netip.MustParsePrefix(settings.ServiceSubnet)
	for _, text := range podSpaces {
		space := netip.MustParsePrefix(text)
		wider := netip.PrefixFrom(space.Addr(), length).Masked()
		fits := space.Addr().Is4() == pods.Addr().Is4() && length >= space.Bits()
		if fits && !wider.Overlaps(services) && !slices.ContainsFunc(used, wider.Contains) {
			given.PodSubnet = wider.String()
			return NewSettings(dir, given)
		}
	}
	return settings, tooSmall
}
