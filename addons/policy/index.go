package policy

import (
	"net/netip"

	"k8s.io/apimachinery/pkg/labels"

	"imgbuild/internal/api/attachment"
)

// cluster is what the rules are made from.
type cluster struct {
	ipv4        bool
	pods        []*pod
	namespaces  []namespace
	policies    []*policy
	attachments []attachment.Attachment
}

// addressedPods returns the pods that have an address, and the attachments whose pod the API has not shown.
// On this node an attachment counts for more than a pod's status, which lags.
func (c cluster) addressedPods() (pods []*pod, strangers []attachment.Attachment) {
	attached, taken := map[string]*pod{}, map[netip.Addr]bool{}
	for _, a := range c.attachments {
		attached[a.UID], taken[a.Address] = nil, true
	}
	for _, p := range c.pods {
		if _, isAttached := attached[p.uid]; isAttached && p.local {
			attached[p.uid] = p
		} else if p.address.IsValid() && !taken[p.address] {
			pods = append(pods, p)
		}
	}
	for _, a := range c.attachments {
		switch known := attached[a.UID]; {
		case a.Address.Is4() != c.ipv4:
		case known == nil || known.namespace != a.Namespace:
			strangers = append(strangers, a)
		default:
			p := *known
			p.address = a.Address
			pods = append(pods, &p)
		}
	}
	return pods, strangers
}

// label is a key and its value in a namespace, or with an empty one in all.
type label struct{ namespace, key, value string }

// index finds pods without a look at each, which keeps the cost of many policies among many pods linear.
type index struct {
	all         []*pod
	byNamespace map[string][]*pod
	byLabel     map[label][]*pod
}

// newIndex covers only the label keys that some selector asks for.
func newIndex(pods []*pod, keys map[string]bool) index {
	x := index{pods, map[string][]*pod{}, map[label][]*pod{}}
	for _, p := range pods {
		x.byNamespace[p.namespace] = append(x.byNamespace[p.namespace], p)
		for key, value := range p.labels {
			if keys[key] {
				for _, l := range []label{{p.namespace, key, value}, {"", key, value}} {
					x.byLabel[l] = append(x.byLabel[l], p)
				}
			}
		}
	}
	return x
}

func labelKeys(policies []*policy) map[string]bool {
	keys := map[string]bool{}
	add := func(s selector) {
		for key := range s.exact {
			keys[key] = true
		}
	}
	for _, p := range policies {
		add(p.pods)
		for _, rules := range p.rules {
			for _, r := range rules {
				for _, one := range r.peers {
					add(one.pods)
				}
			}
		}
	}
	return keys
}

// find returns the pods that match in a namespace, or with "" in all.
func (x index) find(namespace string, s selector) (found []*pod) {
	candidates := x.all
	if namespace != "" {
		candidates = x.byNamespace[namespace]
	}
	for key, value := range s.exact {
		if labelled := x.byLabel[label{namespace, key, value}]; len(labelled) < len(candidates) {
			candidates = labelled
		}
	}
	for _, p := range candidates {
		if s.Matches(p.labels) {
			found = append(found, p)
		}
	}
	return found
}

// namespaceIndex has the labels of each namespace.
type namespaceIndex map[string]labels.Set

func (n namespaceIndex) matching(s selector) (names []string) {
	// Most selectors name one namespace.
	if name, named := s.exact["kubernetes.io/metadata.name"]; named {
		if own, found := n[name]; found && s.Matches(own) {
			return []string{name}
		}
		return nil
	}
	for name, own := range n {
		if s.Matches(own) {
			names = append(names, name)
		}
	}
	return names
}
