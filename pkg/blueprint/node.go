package blueprint

import (
	"imgbuild/pkg/internal/setting"
	"imgbuild/pkg/internal/tomlfile"
)

// checkNode leaves the labels out: they are checked as they are decoded.
func (r *reader) checkNode(b *Blueprint) {
	seen := tomlfile.Seen{}
	for i := range b.Node.Taints {
		text := &b.Node.Taints[i]
		if taint, err := setting.Taint(*text); err != nil {
			r.Report(r.Places[text], err)
		} else {
			r.Unique(seen, "the taint "+taint.Key+":"+taint.Effect, text)
		}
	}
	r.Optional(&b.Join.URL, setting.JoinURL)
	r.Each(b.Join.CAPins, setting.CAPin)
}

func (r *reader) checkNetwork(n *Network) {
	r.Optional(&n.Address, setting.Address)
	r.Optional(&n.Gateway, setting.IP)
	r.Optional(&n.Interface, setting.Interface)
	r.Each(n.DNS, setting.IP)
	r.Optional(&n.NodeCIDR, setting.NodeCIDR)
	r.Report(r.Places[&n.Gateway], setting.Route(n.Address, n.Gateway))
	if n.Address == "" && !r.Places[&n.Address].Broken && (n.Gateway != "" || n.Interface != "" || len(n.DNS) > 0) {
		r.Fail(n, "gateway, dns and interface belong to a static address, and there is none", "add address, or remove them to use DHCP")
	}
}
