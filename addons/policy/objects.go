package policy

import (
	"cmp"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// pod is all that policies need of a Pod.
type pod struct {
	namespace, uid string
	labels         labels.Set
	// address is invalid until the kubelet has reported one, and for a pod on its host's network.
	address netip.Addr
	ports   []namedPort
	local   bool
}

type namedPort struct {
	name     string
	protocol corev1.Protocol
	number   int32
}

func reducePod(whole *corev1.Pod, node string, ipv4 bool) *pod {
	if whole.Spec.HostNetwork {
		return &pod{}
	}
	p := &pod{
		namespace: whole.Namespace, labels: whole.Labels, local: whole.Spec.NodeName == node,
		// The runtime knows a static pod by another UID than the API does.
		uid: cmp.Or(whole.Annotations[corev1.MirrorPodAnnotationKey], string(whole.UID)),
	}
	for _, ip := range whole.Status.PodIPs {
		if address, err := netip.ParseAddr(ip.IP); err == nil && address.Is4() == ipv4 {
			p.address = address.WithZone("")
		}
	}
	for _, container := range slices.Concat(whole.Spec.Containers, whole.Spec.InitContainers) {
		for _, port := range container.Ports {
			if port.Name != "" {
				p.ports = append(p.ports, namedPort{port.Name, cmp.Or(port.Protocol, corev1.ProtocolTCP), port.ContainerPort})
			}
		}
	}
	return p
}

type namespace struct {
	name   string
	labels labels.Set
}

func reduceNamespace(whole *corev1.Namespace) namespace { return namespace{whole.Name, whole.Labels} }

// policy is a NetworkPolicy with its selectors parsed.
type policy struct {
	namespace, name, uid string
	generation           int64
	pods                 selector
	// rules has an entry for each direction in which the policy isolates its pods.
	rules map[direction][]rule
}

// rule allows traffic with any of its peers on any of its ports. An empty list stands for all.
type rule struct {
	peers []peer
	ports []networkingv1.NetworkPolicyPort
}

// peer is a block of addresses, or else pods.
type peer struct {
	block *networkingv1.IPBlock
	// namespaces is nil for the policy's own.
	namespaces *selector
	pods       selector
}

// selector keeps the plain labels apart, since an index can look those up.
type selector struct {
	labels.Selector
	exact map[string]string
	// key is the same for equal selectors.
	key string
}

// parseSelector takes nil to match all. What does not parse matches nothing, and the API server lets none such in.
func parseSelector(given *metav1.LabelSelector) selector {
	given = cmp.Or(given, &metav1.LabelSelector{})
	parsed, err := metav1.LabelSelectorAsSelector(given)
	if err != nil {
		return selector{Selector: labels.Nothing(), key: "nothing at all"}
	}
	return selector{parsed, given.MatchLabels, parsed.String()}
}

func reducePolicy(whole *networkingv1.NetworkPolicy) *policy {
	p := &policy{
		namespace: whole.Namespace, name: whole.Name, uid: string(whole.UID), generation: whole.Generation,
		pods: parseSelector(&whole.Spec.PodSelector), rules: map[direction][]rule{},
	}
	if slices.Contains(whole.Spec.PolicyTypes, networkingv1.PolicyTypeIngress) {
		p.rules[ingress] = nil
		for _, r := range whole.Spec.Ingress {
			p.rules[ingress] = append(p.rules[ingress], rule{parsePeers(r.From), r.Ports})
		}
	}
	if slices.Contains(whole.Spec.PolicyTypes, networkingv1.PolicyTypeEgress) {
		p.rules[egress] = nil
		for _, r := range whole.Spec.Egress {
			p.rules[egress] = append(p.rules[egress], rule{parsePeers(r.To), r.Ports})
		}
	}
	return p
}

func parsePeers(given []networkingv1.NetworkPolicyPeer) (peers []peer) {
	for _, one := range given {
		parsed := peer{block: one.IPBlock, pods: parseSelector(one.PodSelector)}
		if one.NamespaceSelector != nil {
			parsed.namespaces = new(parseSelector(one.NamespaceSelector))
		}
		peers = append(peers, parsed)
	}
	return peers
}
