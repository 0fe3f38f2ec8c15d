package clusterstate

import (
	"net"
	"slices"
	"strconv"

	"imgbuild/internal/api/clusterspec"
)

// IsNodesOwnPort reports whether a node needs that TCP port: for SSH, etcd, the API server, or the other programs of
// Kubernetes and imgbuild.
func IsNodesOwnPort(spec clusterspec.Spec, port int) bool {
	_, api, _ := net.SplitHostPort(spec.Cluster.Endpoint)
	return slices.Contains([]int{22, 2379, 2380, 2381}, port) || strconv.Itoa(port) == api ||
		port >= 10248 && port <= 10259 || port >= 10443 && port <= 10446
}
