package gather

import (
	"context"
	"net"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/pkg/internal/cluster/client"
	"imgbuild/pkg/internal/cluster/clusterdir"
)

// Addresses returns where a cluster's machines are, by name: what their Nodes say, or else
// the inventory. With neither, there is still the endpoint. directory may be nil.
func Addresses(ctx context.Context, api *client.API, directory *clusterdir.Cluster) map[string]string {
	addresses := map[string]string{}
	if directory != nil {
		machines, _ := directory.Inventory() // A mistake elsewhere in the directory must not stop this.
		for _, row := range machines.Rows {
			if row.Address.IsValid() {
				addresses[row.Name] = row.Address.Addr().String()
			}
		}
	}
	nodes, err := api.Kube().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		if host, _, err := net.SplitHostPort(api.Join().Endpoint); err == nil {
			addresses["endpoint"] = host
		}
		return addresses
	}
	for _, node := range nodes.Items {
		for _, entry := range node.Status.Addresses {
			// A node writes this itself, so only an address may pass to ssh.
			if address, err := netip.ParseAddr(entry.Address); err == nil && entry.Type == corev1.NodeInternalIP {
				addresses[node.Name] = address.WithZone("").String()
			}
		}
	}
	return addresses
}
