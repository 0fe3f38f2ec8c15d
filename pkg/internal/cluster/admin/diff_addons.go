package admin

import (
	"slices"
	"strconv"
	"strings"

	"imgbuild/internal/api/clusterspec"
)

func (c *changes) addOns(old, next clusterspec.Spec) {
	onOrOff := func(what string, wasOff, isOff bool) {
		c.value("add-on "+what, strconv.FormatBool(!wasOff), strconv.FormatBool(!isOff))
	}
	onOrOff("network_policy", old.AddOns.NoNetworkPolicy, next.AddOns.NoNetworkPolicy)
	onOrOff("volumes", old.AddOns.NoVolumes, next.AddOns.NoVolumes)
	onOrOff("load_balancer", old.AddOns.NoLoadBalancer, next.AddOns.NoLoadBalancer)
	onOrOff("metrics_server", old.AddOns.NoMetricsServer, next.AddOns.NoMetricsServer)
	text := clusterspec.AddressRange.String
	keyed(c, "addresses for Services ", setOf(old.ServiceAddresses, text), setOf(next.ServiceAddresses, text), nil)

	// Only the mirrors are shown.
	byRegistry := func(spec clusterspec.Spec, value func(clusterspec.Registry) string) map[string]string {
		values := map[string]string{}
		for _, registry := range spec.Registries {
			if text := value(registry); text != "" {
				values[registry.Name] = text
			}
		}
		return values
	}
	mirrors := func(r clusterspec.Registry) string { return list(r.Mirrors) }
	ca := func(r clusterspec.Registry) string { return r.CA }
	login := func(r clusterspec.Registry) string { return strings.TrimPrefix(r.User+":"+r.Password, ":") }
	keyed(c, "mirrors of registry ", byRegistry(old, mirrors), byRegistry(next, mirrors), fromTo)
	keyed(c, "CA of registry ", byRegistry(old, ca), byRegistry(next, ca), nil)
	keyed(c, "credentials of registry ", byRegistry(old, login), byRegistry(next, login), nil)
}

// addOnDisruptions has a sentence for each add-on whose change running workloads would notice.
func (e edit) addOnDisruptions() (sentences []string) {
	if e.old.EnforcesPolicy() && e.next.AddOns.NoNetworkPolicy && !e.next.Network.NoPlugin {
		sentences = append(sentences, "With network_policy = false, no NetworkPolicy is enforced, and every pod is open.")
	}
	isGone := func(r clusterspec.AddressRange) bool {
		return !slices.ContainsFunc(e.next.ServiceAddresses, func(n clusterspec.AddressRange) bool { return n.Contains(r.First) && n.Contains(r.Last) })
	}
	leavesNodes := len(e.old.ServiceAddresses) == 0 && len(e.next.ServiceAddresses) > 0
	if !e.old.AddOns.NoLoadBalancer && (e.next.AddOns.NoLoadBalancer || leavesNodes || slices.ContainsFunc(e.old.ServiceAddresses, isGone)) {
		sentences = append(sentences, "LoadBalancer Services may lose or change their addresses.")
	}
	return sentences
}
