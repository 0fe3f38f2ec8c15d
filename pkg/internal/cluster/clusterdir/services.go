package clusterdir

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/cluster/inventory"
	"imgbuild/pkg/internal/input/tomlfile"
	"imgbuild/pkg/nodeconfig"
)

// maxServiceRanges is far above what a site has.
const maxServiceRanges = 100

type addOnsTable struct {
	NetworkPolicy *bool `toml:"network_policy"`
	Volumes       *bool `toml:"volumes"`
	LoadBalancer  *bool `toml:"load_balancer"`
	MetricsServer *bool `toml:"metrics_server"`
}

func (t addOnsTable) check() clusterspec.AddOns {
	isOff := func(setting *bool) bool { return setting != nil && !*setting }
	return clusterspec.AddOns{
		NoNetworkPolicy: isOff(t.NetworkPolicy), NoVolumes: isOff(t.Volumes),
		NoLoadBalancer: isOff(t.LoadBalancer), NoMetricsServer: isOff(t.MetricsServer),
	}
}

type servicesTable struct {
	Addresses []string `toml:"addresses"`
}

func (t *servicesTable) check(d *tomlfile.Decoder, spec clusterspec.Spec) (ranges []clusterspec.AddressRange) {
	switch {
	case len(t.Addresses) > maxServiceRanges:
		d.Fail(&t.Addresses, fmt.Sprintf("the list is past the limit of %d", maxServiceRanges), "write ranges, such as 192.0.2.50-192.0.2.99")
		return nil
	case len(t.Addresses) > 0 && spec.AddOns.NoLoadBalancer:
		d.Fail(&t.Addresses, "with load_balancer = false under [addons], nothing gives these out", "remove one of the two")
	}
	for i := range t.Addresses {
		d.Apply(&t.Addresses[i], func(text string) (string, error) {
			r, err := parseRange(strings.TrimSpace(text))
			if err == nil {
				err = checkRange(r, spec.Cluster, ranges)
			}
			if err == nil {
				ranges = append(ranges, r)
			}
			return text, err
		})
	}
	return ranges
}

func parseRange(text string) (clusterspec.AddressRange, error) {
	if prefix, err := netip.ParsePrefix(text); err == nil {
		if prefix != prefix.Masked() {
			return clusterspec.AddressRange{}, problem.Errorf("%s is not the start of a block", prefix).
				WithRemedy("for that one address write %s, without the network's size", prefix.Addr())
		}
		return clusterspec.AddressRange{First: prefix.Addr(), Last: lastOf(prefix)}, nil
	}
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	first, firstErr := netip.ParseAddr(strings.TrimSpace(from))
	last, lastErr := netip.ParseAddr(strings.TrimSpace(to))
	switch {
	case firstErr != nil || lastErr != nil || first.Zone() != "" || last.Zone() != "" || first.Is4() != last.Is4():
		return clusterspec.AddressRange{}, problem.Errorf("%.100q is not an address, a range or a block", text).
			WithRemedy("write it as 192.0.2.50, 192.0.2.50-192.0.2.59 or 192.0.2.64/28")
	case last.Less(first):
		return clusterspec.AddressRange{}, problem.Errorf("the range ends at %s, before its start", last).WithRemedy("write the lower address first")
	}
	return clusterspec.AddressRange{First: first, Last: last}, nil
}

func lastOf(prefix netip.Prefix) netip.Addr {
	last := prefix.Addr().AsSlice()
	for bit := prefix.Bits(); bit < len(last)*8; bit++ {
		last[bit/8] |= 0x80 >> (bit % 8)
	}
	end, _ := netip.AddrFromSlice(last) // It has the length of an address.
	return end
}

func checkRange(r clusterspec.AddressRange, cluster nodeconfig.Cluster, earlier []clusterspec.AddressRange) error {
	const remedy = "list free addresses of the nodes' network, outside its DHCP range"
	if !r.First.IsGlobalUnicast() || !r.Last.IsGlobalUnicast() || r.First.Is4In6() || r.First.Is6() != isIPv6(cluster.PodSubnet) {
		return problem.Errorf("Services of a cluster with the pod subnet %s cannot have %s", cluster.PodSubnet, r).WithRemedy(remedy)
	}
	if endpoint := endpointAddress(cluster.Endpoint); r.Contains(endpoint) {
		return problem.Errorf("%s is the cluster's endpoint", endpoint).WithRemedy(remedy)
	}
	for _, text := range []string{cluster.PodSubnet, cluster.ServiceSubnet} {
		if subnet, err := netip.ParsePrefix(text); err == nil && (subnet.Contains(r.First) || r.Contains(subnet.Addr())) {
			return problem.Errorf("%s overlaps %s, which is inside the cluster", r, subnet).WithRemedy(remedy)
		}
	}
	for _, other := range earlier {
		if other.Contains(r.First) || r.Contains(other.First) {
			return problem.Errorf("%s overlaps %s", r, other).WithRemedy("list each address once")
		}
	}
	return nil
}

// checkAddressesAreFree holds the addresses of Services against those of the machines and their gateways.
func (s settings) checkAddressesAreFree(machines inventory.File) error {
	var problems problem.List
	for _, machine := range machines.Machines() {
		gateway, _ := netip.ParseAddr(machine.Network.Gateway) // A row need have none.
		for _, used := range []netip.Addr{machine.Address.Addr(), gateway} {
			if len(problems) < 5 && slices.ContainsFunc(s.spec.ServiceAddresses, func(r clusterspec.AddressRange) bool { return r.Contains(used) }) {
				problems.Add(problem.Problem{File: s.path, Line: s.addressesLine, Field: "services.addresses",
					Cause: fmt.Sprintf("the inventory has %s in the row of %s", used, machine.Name), Remedy: "list only free addresses"})
			}
		}
	}
	return cmp.Or(problems.Err(), s.checkAddressesAreOnTheNetwork(machines))
}

// checkAddressesAreOnTheNetwork needs rows with an address, as nothing else gives the network's size.
func (s settings) checkAddressesAreOnTheNetwork(machines inventory.File) error {
	var networks []netip.Prefix
	for _, machine := range machines.Machines() {
		if network := machine.Address.Masked(); network.IsValid() && !network.IsSingleIP() {
			networks = append(networks, network)
		}
	}
	for _, r := range s.spec.ServiceAddresses {
		if len(networks) > 0 && !slices.ContainsFunc(networks, func(network netip.Prefix) bool { return network.Addr().Less(r.First) && r.Last.Less(lastOf(network)) }) {
			return problem.Problem{File: s.path, Line: s.addressesLine, Field: "services.addresses",
				Cause: fmt.Sprintf("%s is not among the hosts of %s, where the inventory has the nodes", r, networks[0]), Remedy: "list free addresses of that network"}
		}
	}
	return nil
}
