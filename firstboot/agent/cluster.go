package agent

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

// followCluster applies the cluster's settings, and the node's own row, to the node.
func (a *agent) followCluster(ctx context.Context, node *kubeapi.Node) error {
	m := &a.member
	// A node may read more than a bootstrap token, and the settings may have changed.
	if !m.dnsRead && !time.Now().Before(m.dnsDue) && !a.isControlPlane() {
		dns, err := clusterDNS(ctx, m.client)
		if err != nil {
			return err
		}
		m.dnsRead, m.dnsDue = len(dns.Servers) > 0, time.Now().Add(withheldRetryTicks*a.tick)
		if m.dnsRead {
			a.kubelet.dns = dns
		}
	}
	if err := a.readPublished(ctx, node); err != nil {
		return err
	}
	if seenByController(node) && !a.isControlPlane() {
		a.report.Notice("inventory", a.followRow(node))
	}
	if err := a.runKubelet(ctx, m.identity.Access.Server); err != nil {
		return err
	}
	a.followSettings(ctx, node)
	return nil
}

// followRow stores what the controller has made of the node's row.
func (a *agent) followRow(node *kubeapi.Node) (err error) {
	var wanted netip.Prefix
	if text := node.Metadata.Annotations[clusterstate.AddressAnnotation]; text != "" {
		if wanted, err = netip.ParsePrefix(text); err != nil {
			return problem.Errorf("%.60q is not an address with a prefix length", text).WithRemedy("run 'imgbuild cluster apply'")
		}
	}
	row := &a.state.Row
	row.Address = wanted
	// A taint that was taken away must not come back if the node registers again.
	row.Taints = slices.DeleteFunc(row.Taints, func(taint nodeconfig.Taint) bool { return !slices.Contains(node.Spec.Taints, taint) })
	return a.state.Save(a.root)
}

// clusterDNS reads what kubeadm publishes for kubelets, or else looks for the DNS Service.
// When the cluster withholds both there are no servers, and pods resolve as the host does.
func clusterDNS(ctx context.Context, client *kubeapi.Client) (kubelet.DNS, error) {
	config, err := client.ConfigMap(ctx, "kube-system", "kubelet-config")
	if err != nil && !kubeapi.Withheld(err) {
		return kubelet.DNS{}, err
	}
	dns, _ := kubelet.ParseDNS(config["kubelet"]) // One that is damaged counts as absent.
	if len(dns.Servers) == 0 {
		address, err := client.ServiceIP(ctx, "kube-system", "kube-dns")
		if err != nil && !kubeapi.Withheld(err) {
			return kubelet.DNS{}, err
		}
		dns.Servers = []string{address}
	}
	dns.Servers = slices.DeleteFunc(dns.Servers, func(server string) bool {
		_, err := netip.ParseAddr(server)
		return err != nil
	})
	dns.Domain = cmp.Or(dns.Domain, "cluster.local")
	return dns, nil
}
