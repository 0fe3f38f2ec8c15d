package agent

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	"imgbuild/firstboot/internal/api"
	"imgbuild/firstboot/internal/cni"
	"imgbuild/firstboot/internal/kubelet"
)

// followCluster applies the cluster's DNS and network settings to the node.
func (a *agent) followCluster(ctx context.Context, node *api.Node) error {
	m := &a.member
	// A node may read more than a bootstrap token, and the settings may have changed.
	if !m.dnsRead && !a.isControlPlane() {
		dns, err := clusterDNS(ctx, m.client)
		if err != nil {
			return err
		}
		if m.dnsRead = true; len(dns.Servers) > 0 {
			a.kubelet.dns = dns
		}
		if err := a.runKubelet(ctx, m.identity.Access.Server); err != nil {
			return err
		}
	}
	// The ConfigMap may come later, so a node without a network keeps asking.
	if !m.bridged && (node.Ready().Status != "True" || !m.networkRead) {
		settings, err := m.client.ConfigMap(ctx, "kube-public", "imgbuild")
		if err != nil && !api.Withheld(err) {
			return err
		}
		var unknown error
		if err == nil && settings["version"] != "1" {
			unknown = fmt.Errorf("it has version %q and this release reads version 1: use a newer image", settings["version"])
		}
		a.report.Notice("ConfigMap kube-public/imgbuild", unknown)
		m.networkRead, m.bridged = true, unknown == nil && settings["network"] == "bridge"
	}
	switch {
	case !m.bridged:
		return nil
	case len(node.Spec.PodCIDRs) == 0:
		return cni.RemoveBridge(a.root)
	}
	return cni.WriteBridge(a.root, node.Spec.PodCIDRs)
}

// clusterDNS reads what kubeadm publishes for kubelets, or else looks for the DNS Service.
// When the cluster withholds both there are no servers, and pods resolve as the host does.
func clusterDNS(ctx context.Context, client *api.Client) (kubelet.DNS, error) {
	config, err := client.ConfigMap(ctx, "kube-system", "kubelet-config")
	if err != nil && !api.Withheld(err) {
		return kubelet.DNS{}, err
	}
	dns, _ := kubelet.ParseDNS(config["kubelet"]) // One that is damaged counts as absent.
	if len(dns.Servers) == 0 {
		address, err := client.ServiceIP(ctx, "kube-system", "kube-dns")
		if err != nil && !api.Withheld(err) {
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
