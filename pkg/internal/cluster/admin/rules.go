package admin

import (
	"fmt"
	"slices"
	"strconv"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

// edit is a move from one Spec to the next, in a cluster as it runs now.
type edit struct {
	old, next clusterspec.Spec
	listing   listing
	// etcd names the control planes that are members.
	etcd []string
}

// refusals returns what cannot change on a running cluster.
func (e edit) refusals() problem.List {
	refusals := slices.Concat(e.fixedSettings(), e.pluginRefusal(), e.roleRefusals())
	for _, name := range e.etcd {
		if err := e.checkMember(name); err != nil {
			refusals = append(refusals, problem.At("", 0, "control plane "+name, err))
		}
	}
	return refusals
}

func (e edit) fixedSettings() (refusals problem.List) {
	old, next := e.old.Cluster, e.next.Cluster
	for _, setting := range []struct{ key, old, next, why string }{
		{"name", old.Name, next.Name, "it is in every kubeconfig"},
		{"pod_subnet", old.PodSubnet, next.PodSubnet, "each node has its part of the range"},
		{"service_subnet", old.ServiceSubnet, next.ServiceSubnet, "each Service has its address from the range"},
		{"dns_domain", old.DNSDomain, next.DNSDomain, "it is in every pod and in the tokens of service accounts"},
		{"load_balancer", strconv.FormatBool(e.old.LoadBalancer), strconv.FormatBool(e.next.LoadBalancer), "the endpoint would have no holder, or two"},
	} {
		if setting.old != setting.next {
			refusals = append(refusals, problem.Problem{File: "cluster.toml", Field: setting.key,
				Cause:  fmt.Sprintf("it cannot change from %s to %s on a running cluster, as %s", setting.old, setting.next, setting.why),
				Remedy: "put it back, or make a new cluster"})
		}
	}
	return refusals
}

// pluginRefusal relies on the kubelet, which is Ready only while it has a CNI config. That lags, so the agent's report wins.
func (e edit) pluginRefusal() problem.List {
	if !e.old.Network.NoPlugin || e.next.Network.NoPlugin {
		return nil
	}
	networked := slices.DeleteFunc(e.listing.names(), func(name string) bool {
		report, reports := settingsReport(e.listing.nodes[name])
		return !kubeclient.IsReady(e.listing.nodes[name]) || reports && report.OtherCNIConfig == ""
	})
	if len(networked) == 0 {
		return nil
	}
	return problem.List{{File: "cluster.toml", Field: "network.plugin",
		Cause:  fmt.Sprintf("it cannot go back to bridge while another pod network runs on %s", some(networked)),
		Remedy: "uninstall that add-on and delete its file in /etc/cni/net.d on each node, until no node is Ready"}}
}

func (e edit) checkMember(name string) error {
	removeIt := fmt.Sprintf("run 'imgbuild cluster remove-member %s' first", name)
	was, wasListed := e.old.Inventory.Named(name)
	is, listed := e.next.Inventory.Named(name)

	switch lone := len(e.etcd) == 1; {
	case !listed && len(e.next.Inventory.ControlPlanes()) == 0 && lone && !was.Address.IsValid():
		return nil // A lone control plane needs no row.
	case !listed && lone:
		return problem.New("it runs the cluster, and the inventory does not list it under that name",
			"give it a row named "+name+" with the role controlplane: a control plane cannot be renamed")
	case !listed && wasListed:
		return problem.New("it is still a member of etcd, so its row cannot go or change its name", "put the row back, or "+removeIt)
	case !listed:
		return nil // The edit did not bring this about.
	case is.Role != nodeconfig.ControlPlane && lone:
		return problem.New("it runs the cluster, so its role cannot change", "give its row the role controlplane")
	case is.Role != nodeconfig.ControlPlane:
		return problem.New("it is still a member of etcd, so its role cannot change", "put the role back, or "+removeIt)
	case was.Address.IsValid() && !is.Address.IsValid():
		return problem.New(fmt.Sprintf("it cannot do without an address, as etcd knows it by %s", was.Address.Addr()), "put that back, or give it another")
	}
	return nil
}

// roleRefusals finds the workers that the edit would turn into control planes.
func (e edit) roleRefusals() (refusals problem.List) {
	for _, name := range e.listing.names() {
		if e.listing.role(name) != nodeconfig.Worker || e.listing.revoked(name) {
			continue
		}
		promoted := func(inventory clusterspec.Inventory) bool {
			named, _ := inventory.Named(name)
			matched, _ := inventory.Match(e.listing.machines[name].Hardware, name)
			return named.Role == nodeconfig.ControlPlane || matched.Role == nodeconfig.ControlPlane
		}
		if promoted(e.next.Inventory) && !promoted(e.old.Inventory) {
			refusals = append(refusals, problem.Problem{Field: "node " + name,
				Cause:  "it has joined as a worker, and a role changes only with the image",
				Remedy: fmt.Sprintf("put the role back, or drain it, run 'imgbuild nodes revoke %s', list the machine under a new name and re-image it", name)})
		}
	}
	return refusals
}

// checkReleases refuses what the release of a control plane would pass over in silence.
func checkReleases(next clusterspec.Spec, controlPlanes []ControlPlane) (refusals problem.List) {
	noAddOns := namesOf(filterControlPlanes(controlPlanes, func(c ControlPlane) bool { return c.answers() && !c.HasAddOns }))
	noLimits := withoutAccessLimits(controlPlanes)
	noOrders := namesOf(filterControlPlanes(controlPlanes, func(c ControlPlane) bool { return c.answers() && !c.TakesOrders }))
	const upgrade = "upgrade the control planes first"
	for _, need := range []struct {
		used         bool
		behind       []string
		what, remedy string
	}{
		{len(next.ServiceAddresses) > 0, noAddOns, "give addresses to Services", upgrade},
		{len(next.Registries) > 0, noAddOns, "pass [[registries]] on to the nodes", upgrade},
		{next.Parts.Count > 0, noAddOns, fmt.Sprintf("take more than %d KiB of compressed manifests", clusterspec.SecretSize>>10), upgrade},
		{len(next.Removals) > 0, noAddOns, "delete what has left the directory", upgrade + ", or give --keep-removed"},
		{next.PodSecurity != "", noLimits, "enforce pod_security", upgrade},
		{!next.Hosts.IsZero(), noOrders, "pass [nodes] and [pools] on to the nodes", upgrade},
		{next.Backups != clusterspec.Backups{} && !next.Backups.Off, noOrders, "follow [backups]", upgrade},
		{next.AuditLog, noLimits, "follow audit_log", upgrade},
		{slices.ContainsFunc(next.Inventory, func(row clusterspec.Row) bool { return row.TPM != "" }), noLimits, "check the TPM that a row names", upgrade},
	} {
		if need.used && len(need.behind) > 0 {
			refusals.Add(problem.New(fmt.Sprintf("the release on %s cannot %s", some(need.behind), need.what), need.remedy))
		}
	}
	return refusals
}

// some lists names, and only counts those past the first few.
func some(names []string) string {
	const shown = 5
	if len(names) <= shown {
		return list(names)
	}
	return fmt.Sprintf("%s and %d more", list(names[:shown]), len(names)-shown)
}
