package blueprint

import "imgbuild/pkg/internal/setting"

// checkNode leaves the labels out: they are checked as they are decoded.
func (r *reader) checkNode(b *Blueprint) {
	seen := map[string]place{}
	for i := range b.Node.Taints {
		text := &b.Node.Taints[i]
		if taint, err := setting.Taint(*text); err != nil {
			r.report(r.places[text], err)
		} else {
			r.unique(seen, "the taint "+taint.Key+":"+taint.Effect, text)
		}
	}
	r.optional(&b.Join.URL, setting.JoinURL)
	r.each(b.Join.CAPins, setting.CAPin)
}

func (r *reader) checkNetwork(n *Network) {
	r.optional(&n.Address, setting.Address)
	r.optional(&n.Gateway, setting.IP)
	r.optional(&n.Interface, setting.Interface)
	r.each(n.DNS, setting.IP)
	r.optional(&n.NodeCIDR, setting.NodeCIDR)
	r.report(r.places[&n.Gateway], setting.Route(n.Address, n.Gateway))
	if n.Address == "" && !r.places[&n.Address].broken && (n.Gateway != "" || n.Interface != "" || len(n.DNS) > 0) {
		r.fail(n, "gateway, dns and interface belong to a static address, and there is none", "add address, or remove them to use DHCP")
	}
}
