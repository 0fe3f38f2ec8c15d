package personalize

import (
	"net"
	"slices"

	"github.com/coreos/ignition/v2/config/v3_5/types"

	"imgbuild/internal/osimage/proxyenv"
	"imgbuild/pkg/nodeconfig"
)

// alwaysDirect covers the ranges of nearly any cluster, also one that the image does not know yet.
var alwaysDirect = []string{
	"localhost", "127.0.0.0/8", "::1", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "169.254.0.0/16", "fc00::/7", ".local", ".svc",
}

// layerProxy gives the node's proxy to Ignition, and to the programs that come after it.
func (r *renderer) layerProxy(node nodeconfig.Config) {
	if node.Proxy.URL == "" {
		return
	}
	wanted := slices.Concat(alwaysDirect, node.Proxy.NoProxy)
	if host, _, err := net.SplitHostPort(node.Join.Endpoint); err == nil {
		wanted = append(wanted, host)
	}
	if r.cluster != nil {
		own := r.cluster.NodeConfig()
		wanted = append(wanted, own.PodSubnet, own.ServiceSubnet, "."+own.DNSDomain)
	}
	var spec types.Config
	proxy := &spec.Ignition.Proxy
	proxy.HTTPProxy, proxy.HTTPSProxy = new(node.Proxy.URL), new(node.Proxy.URL)
	var exempt []string
	for _, entry := range wanted {
		if !slices.Contains(exempt, entry) {
			exempt, proxy.NoProxy = append(exempt, entry), append(proxy.NoProxy, types.NoProxyItem(entry))
		}
	}
	r.merged.Ignition.Proxy.NoProxy = slices.DeleteFunc(slices.Clone(r.merged.Ignition.Proxy.NoProxy), func(old types.NoProxyItem) bool {
		return slices.Contains(proxy.NoProxy, old) // A merge would list it twice.
	})
	r.layer(spec)
	r.layerFile(proxyenv.Path, proxyenv.Text(node.Proxy.URL, exempt), 0o600)
}
