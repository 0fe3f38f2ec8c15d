package inventory

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/osimage/netconf"
	"imgbuild/internal/text/problem"
)

// address reads a row's address, with the prefix length that other tools keep in a column of its own.
func (r *reader) address(e entry) netip.Prefix {
	address := parseCell(r, e, columnAddress, parseAddress)
	if !address.IsValid() {
		return address
	}
	hasLength := strings.ContainsAny(e.cells[columnAddress].text, "/ ")
	column, text := columnNetmask, e.cells[columnNetmask].text
	if text == "" && !hasLength {
		column, text = columnSubnet, e.cells[columnSubnet].text
	}
	if text == "" {
		return address
	}
	masked, err := withMask(address.Addr(), text)
	if err == nil && hasLength && masked != address {
		err = problem.New(fmt.Sprintf("the address has /%d, and the netmask /%d", address.Bits(), masked.Bits()), "correct one of the two")
	}
	if err != nil {
		r.report(e.lineOf(column), column, err)
		return netip.Prefix{}
	}
	return masked
}

// withMask gives an address the prefix length of a mask.
func withMask(address netip.Addr, mask string) (netip.Prefix, error) {
	if network, err := netip.ParsePrefix(mask); err == nil && !network.Contains(address) {
		return netip.Prefix{}, problem.New(fmt.Sprintf("%s is outside the network %s", address, network), "correct one of the two")
	}
	length, ok := maskLength(mask)
	prefix := netip.PrefixFrom(address, length)
	if !ok || !prefix.IsValid() {
		return netip.Prefix{}, problem.New(fmt.Sprintf("%.100q is not a netmask", mask), "write it as 255.255.255.0 or 24")
	}
	_, err := netconf.Address(prefix.String())
	return prefix, err
}

// maskLength reads 255.255.255.0, 24, /24 and 192.168.1.0/24.
func maskLength(mask string) (length int, ok bool) {
	if network, err := netip.ParsePrefix(mask); err == nil {
		return network.Bits(), true
	}
	if dotted, err := netip.ParseAddr(mask); err == nil {
		ones, _ := net.IPMask(dotted.AsSlice()).Size()
		return ones, ones > 0
	}
	length, err := strconv.Atoi(strings.TrimSuffix(strings.TrimPrefix(mask, "/"), ".0"))
	return length, err == nil && length > 0
}

// isSubnet tells whether a cell under a heading such as Network gives a mask. It may as well hold a name or an ID.
func isSubnet(heading, text string) bool {
	_, ok := maskLength(text)
	_, err := strconv.ParseFloat(text, 64)
	if isNumber := err == nil; isNumber {
		return ok && fold(heading) != "network" && fold(heading) != "subnet"
	}
	return ok
}

// NodePrefix is the prefix length of the range that Kubernetes gives each node from a pod subnet.
func NodePrefix(pods netip.Prefix) int {
	if pods.Addr().Is4() {
		return 24
	}
	return 64
}

// Nodes counts the rows, and the control plane if no row lists it.
func (f File) Nodes() int {
	if len(f.controlPlanes()) == 0 {
		return len(f.Rows) + 1
	}
	return len(f.Rows)
}

// checkPodRanges refuses more machines than the pod subnet has ranges. The others would never run a pod.
func (r *reader) checkPodRanges(spec clusterspec.Spec) {
	pods, err := netip.ParsePrefix(spec.Cluster.PodSubnet)
	// Another plugin may hand out addresses without these ranges.
	if err != nil || spec.Network.NoPlugin {
		return
	}
	flag := "node-cidr-mask-size-ipv6"
	if pods.Addr().Is4() {
		flag = "node-cidr-mask-size-ipv4"
	}
	args := spec.ControllerManager.Args
	nodePrefix, err := strconv.Atoi(cmp.Or(args[flag], args["node-cidr-mask-size"]))
	if err != nil {
		nodePrefix = NodePrefix(pods)
	}
	// Kubernetes cuts a subnet into at most 2^16 ranges.
	ranges := 1 << min(max(nodePrefix-pods.Bits(), 0), 16)
	nodes := r.Nodes()
	if nodes <= ranges {
		return
	}
	firstTooMany := len(r.Rows) - (nodes - ranges)
	r.report(r.entries[firstTooMany].line, "", problem.New(
		fmt.Sprintf("the cluster has %d nodes, and its pod_subnet %s has a /%d for only %d", nodes, pods, nodePrefix, ranges),
		fmt.Sprintf("list fewer machines, or make a larger cluster with 'imgbuild cluster init --nodes %d'; "+
			"until the first boot you can also widen pod_subnet in cluster.toml", nodes)))
}
