package blueprint

import (
	"imgbuild/internal/kube/label"
	"imgbuild/internal/osimage/distro"
	"imgbuild/internal/osimage/netconf"
	"imgbuild/internal/sys/blockdev"
	"imgbuild/pkg/internal/input/field"
	"imgbuild/pkg/internal/input/tomlfile"
	"imgbuild/pkg/nodeconfig"
)

// checkNode leaves the labels out: they are checked as they are decoded.
func (r *reader) checkNode(b *Blueprint) {
	seen := tomlfile.Seen{}
	for i := range b.Node.Taints {
		text := &b.Node.Taints[i]
		if taint, err := label.ParseTaint(*text); err != nil {
			r.Report(r.Places[text], err)
		} else {
			r.Unique(seen, "the taint "+taint.Key+":"+taint.Effect, text)
		}
	}
	r.Optional(&b.Join.URL, field.JoinURL)
	r.Each(b.Join.CAPins, field.CAPin)
}

func (r *reader) checkNetwork(n *Network) {
	places := map[string]tomlfile.Place{
		"address": r.Places[&n.Address], "gateway": r.Places[&n.Gateway], "dns": r.Places[&n.DNS], "interface": r.Places[&n.Interface],
		"node_cidr": r.Places[&n.NodeCIDR], "vlan": r.Places[&n.VLAN], "bond": r.Places[&n.Bond], "bond_mode": r.Places[&n.BondMode],
		"search": r.Places[&n.Search], "wifi_ssid": r.Places[&n.WiFiSSID], "wifi_password": r.Places[&n.WiFiPassword], "wifi_country": r.Places[&n.WiFiCountry],
	}
	normal, problems := netconf.Check(nodeconfig.Network(*n))
	for _, p := range problems {
		if !places["address"].Broken || p.Field != "gateway" && p.Field != "interface" { // Those follow from that.
			r.Report(places[p.Field], p)
		}
	}
	*n = Network(normal)
	if n.WiFiSSID != "" && distro.Of(r.distro).RPM {
		r.Fail(&n.WiFiSSID, r.distro+" has no Wi-Fi settings", "use debian-13")
	}
}

func (r *reader) checkProxy(proxy *Proxy) {
	if at, written := r.Places[proxy]; written && !at.Broken {
		r.Required(proxy, "url", &proxy.URL, field.ProxyURL)
		r.Each(proxy.NoProxy, field.ProxyExemption)
	}
}

func (r *reader) checkInstall(install *Install) {
	if at, written := r.Places[install]; written && !at.Broken {
		r.Required(install, "to", &install.To, blockdev.NormalSelector)
	}
}
