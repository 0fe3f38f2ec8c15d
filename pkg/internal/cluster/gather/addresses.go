package gather

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/text/problem"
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

// Login is how to reach nodes by SSH.
type Login struct {
	User, Key string
	Never     bool
}

// Request names what to gather of a running cluster.
type Request struct {
	API *client.API
	// Directory may be nil.
	Directory *clusterdir.Cluster
	// Nodes is empty for all.
	Nodes    []string
	Login    Login
	Consoles []Machine
	Log      io.Writer
}

// Write makes the archive at path.
func (r Request) Write(ctx context.Context, path string) (Result, error) {
	var machines []Machine
	for name, address := range Addresses(ctx, r.API, r.Directory) {
		machine := Machine{Name: name, IsNode: true}
		if !r.Login.Never {
			machine.SSH = []string{"-o", "StrictHostKeyChecking=accept-new", "-l", r.Login.User}
			if r.Login.Key != "" {
				machine.SSH = append(machine.SSH, "-i", r.Login.Key)
			}
			machine.SSH = append(machine.SSH, "--", address)
		}
		machines = append(machines, machine)
	}
	machines = slices.DeleteFunc(append(machines, r.Consoles...), func(m Machine) bool { return len(r.Nodes) > 0 && !slices.Contains(r.Nodes, m.Name) })
	for _, name := range r.Nodes {
		if !slices.ContainsFunc(machines, func(m Machine) bool { return m.Name == name }) {
			if _, err := r.API.Kube().Nodes().Get(ctx, name, metav1.GetOptions{}); apierrors.IsNotFound(err) {
				return Result{}, problem.Errorf("neither the cluster nor the inventory has a node %q", name).WithRemedy("see 'imgbuild nodes list'")
			}
			fmt.Fprintf(r.Log, "Missing: %s: neither the API nor the inventory has an address for it\n", name)
		}
	}
	return Write(ctx, path, Sources{API: r.API.Kube(), Nodes: r.Nodes, Cluster: r.API.AllCAPins(), Machines: machines})
}
