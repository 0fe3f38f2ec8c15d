package policy

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	netutils "k8s.io/utils/net"

	"imgbuild/internal/sys/hostnet"
)

// direction is a side of a pod. Its text is also the name of the chain that decides for that side.
type direction string

const (
	ingress direction = "ingress"
	egress  direction = "egress"
)

// ends returns the address fields that hold the selected pod and its peer.
func (d direction) ends() (own, peer string) {
	if d == ingress {
		return "daddr", "saddr"
	}
	return "saddr", "daddr"
}

// protocols are numbers, because the names need a file that the container image lacks.
var protocols = map[corev1.Protocol]int{corev1.ProtocolTCP: 6, corev1.ProtocolUDP: 17, corev1.ProtocolSCTP: 132}

// compiler makes the rules for one node. Each policy that selects a pod there gets a chain for each direction.
type compiler struct {
	ruleset
	// ip is "ip" or "ip6", and family "ipv4" or "ipv6".
	ip, family      string
	everywhere, own index
	namespaces      namespaceIndex
}

// compile returns the zero ruleset if no pod of the node is isolated.
func compile(from cluster) ruleset {
	if len(from.policies) == 0 {
		return ruleset{}
	}
	pods, strangers := from.addressedPods()
	local, keys := slices.DeleteFunc(slices.Clone(pods), func(p *pod) bool { return !p.local }), labelKeys(from.policies)
	c := compiler{
		ruleset: ruleset{chains: map[string][]string{}, sets: map[string]set{}}, ip: "ip6", family: "ipv6",
		everywhere: newIndex(pods, keys), own: newIndex(local, keys), namespaces: namespaceIndex{},
	}
	if from.ipv4 {
		c.ip, c.family = "ip", "ipv4"
	}
	for _, n := range from.namespaces {
		c.namespaces[n.name] = n.labels
	}
	known := addressesOf(local)
	var closed []string
	for _, a := range strangers {
		known = append(known, a.Address.String())
		// Its labels are not known, so any policy of its namespace may select it.
		if slices.ContainsFunc(from.policies, func(p *policy) bool { return p.namespace == a.Namespace }) {
			closed = append(closed, a.Address.String())
		}
	}
	bridge := fmt.Sprintf("%q", hostnet.Bridge)
	// These would go round the rules, which know a pod by its one address.
	guardsIn := []string{"oifname " + bridge + " meta pkttype { broadcast, multicast } drop"}
	guardsOut := []string{
		"iifname " + bridge + " meta nfproto != " + c.family + " drop",
		fmt.Sprintf("iifname %s %s saddr != %s drop", bridge, c.ip, literal(known)),
	}
	isolatesIn := c.addDirection(ingress, from.policies, closed, guardsIn)
	isolatesOut := c.addDirection(egress, from.policies, closed, nil)
	if !isolatesIn && !isolatesOut {
		return ruleset{}
	}
	c.chains[string(egress)] = append(guardsOut, c.chains[string(egress)]...)
	return c.ruleset
}

// addDirection reports whether any pod is isolated in that direction. Only then are the guards in force.
func (c compiler) addDirection(d direction, policies []*policy, closed, guards []string) bool {
	own, _ := d.ends()
	isolated := slices.Clone(closed)
	var jumps []string
	for _, p := range policies {
		rules, isolates := p.rules[d]
		if !isolates {
			continue
		}
		selected := addressesOf(c.own.find(p.namespace, p.pods))
		isolated = append(isolated, selected...)
		if len(selected) == 0 || len(rules) == 0 {
			continue
		}
		name := fmt.Sprintf("%s/%s/%.100s/%s", d, p.namespace, p.name, shortHash(p.name))
		chain := []string{fmt.Sprintf("%s %s != %s return", c.ip, own, literal(selected))}
		for _, r := range rules {
			chain = append(chain, c.allow(d, p.namespace, r)...)
		}
		c.chains[name], jumps = chain, append(jumps, "jump "+name)
	}
	c.chains[string(d)] = nil
	if len(isolated) == 0 {
		return false
	}
	slices.Sort(jumps)
	pairs := make([]string, len(isolated))
	for i, address := range isolated {
		pairs[i] = address + " . " + address
	}
	c.chains[string(d)] = slices.Concat(guards, []string{
		fmt.Sprintf("%s %s != %s accept", c.ip, own, literal(isolated)),
		// A pod may always reach itself, also through a Service.
		fmt.Sprintf("%s saddr . %[1]s daddr %s accept", c.ip, literal(pairs)),
	}, jumps, []string{"counter drop"})
	return true
}

// allow returns a rule for each peer with each port.
func (c compiler) allow(d direction, namespace string, r rule) (rules []string) {
	peers, ports := []string{""}, []string{""}
	if len(r.peers) > 0 {
		peers = c.peerMatches(d, namespace, r.peers)
	}
	if len(r.ports) > 0 {
		ports = c.portMatches(d, r.ports)
	}
	for _, peer := range peers {
		for _, port := range ports {
			rules = append(rules, peer+port+"accept")
		}
	}
	return rules
}

func (c compiler) peerMatches(d direction, namespace string, peers []peer) (matches []string) {
	_, end := d.ends()
	field := c.ip + " " + end
	for _, one := range peers {
		if one.block == nil {
			matches = append(matches, fmt.Sprintf("%s @%s ", field, c.podSet(namespace, one)))
			continue
		}
		block, ok := c.parseBlock(one.block.CIDR)
		if !ok {
			continue
		}
		match := fmt.Sprintf("%s %s ", field, block)
		for _, text := range one.block.Except {
			if except, ok := c.parseBlock(text); ok {
				match += fmt.Sprintf("%s != %s ", field, except)
			}
		}
		matches = append(matches, match)
	}
	return matches
}

// parseBlock takes all spellings that the API server has ever let in. It fails for a block of the other family.
func (c compiler) parseBlock(text string) (netip.Prefix, bool) {
	_, network, err := netutils.ParseCIDRSloppy(text)
	if err != nil {
		return netip.Prefix{}, false
	}
	block, err := netip.ParsePrefix(network.String())
	return block, err == nil && block.Addr().Is4() == (c.ip == "ip")
}

// podSet returns the name of the set that has a peer's addresses. Equal peers share one.
func (c compiler) podSet(namespace string, p peer) string {
	scope := "in " + namespace
	if p.namespaces != nil {
		scope = "where " + p.namespaces.key
	}
	name := "pods-" + shortHash(scope+"\n"+p.pods.key)
	if _, made := c.sets[name]; made {
		return name
	}
	scopes := []string{namespace}
	if p.namespaces != nil && p.namespaces.Empty() {
		scopes = []string{""}
	} else if p.namespaces != nil {
		scopes = c.namespaces.matching(*p.namespaces)
	}
	var addresses []string
	for _, one := range scopes {
		addresses = append(addresses, addressesOf(c.everywhere.find(one, p.pods))...)
	}
	c.sets[name] = set{c.family + "_addr", sortedOnce(addresses)}
	return name
}

func (c compiler) portMatches(d direction, ports []networkingv1.NetworkPolicyPort) (matches []string) {
	for _, port := range ports {
		protocol := *cmp.Or(port.Protocol, new(corev1.ProtocolTCP))
		match := fmt.Sprintf("meta l4proto %d ", protocols[protocol])
		switch {
		case port.Port == nil:
		case port.Port.Type == intstr.String:
			match += fmt.Sprintf("%s daddr . th dport @%s ", c.ip, c.portSet(d, port.Port.StrVal, protocol))
		case port.EndPort != nil && *port.EndPort > port.Port.IntVal:
			match += fmt.Sprintf("th dport %d-%d ", port.Port.IntVal, *port.EndPort)
		default:
			match += fmt.Sprintf("th dport %d ", port.Port.IntVal)
		}
		matches = append(matches, match)
	}
	return matches
}

// portSet returns the name of the set that has each destination's number for a named port.
func (c compiler) portSet(d direction, portName string, protocol corev1.Protocol) string {
	name := "ports-" + shortHash(fmt.Sprintln(d, portName, protocol))
	if _, made := c.sets[name]; made {
		return name
	}
	destinations := c.everywhere.all
	if d == ingress {
		destinations = c.own.all
	}
	var pairs []string
	for _, p := range destinations {
		for _, port := range p.ports {
			if port.name == portName && port.protocol == protocol {
				pairs = append(pairs, fmt.Sprintf("%s . %d", p.address, port.number))
			}
		}
	}
	c.sets[name] = set{c.family + "_addr . inet_service", sortedOnce(pairs)}
	return name
}

func addressesOf(pods []*pod) []string {
	addresses := make([]string, len(pods))
	for i, p := range pods {
		addresses[i] = p.address.String()
	}
	return addresses
}

func sortedOnce(texts []string) []string { return slices.Compact(slices.Sorted(slices.Values(texts))) }

// literal is a set without a name. Its text does not depend on the order of elements.
func literal(elements []string) string { return "{ " + strings.Join(sortedOnce(elements), ", ") + " }" }

func shortHash(text string) string { return fmt.Sprintf("%.10x", sha256.Sum256([]byte(text))) }
