package inventory

import (
	"cmp"
	"fmt"
	"net/netip"
	"strconv"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
)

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
