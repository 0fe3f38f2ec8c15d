package cni

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/sys/hostnet"
	"imgbuild/internal/testutil/testneed"
)

var settings = clusterstate.NodeSettings{PodSubnet: "10.244.0.0/16", ServiceSubnet: "10.96.0.0/12", MTU: 1400}

// describeBridge returns the masquerading, the MTU and the ranges of the bridge config.
func describeBridge(t *testing.T, m *nodetest.Machine) string {
	t.Helper()
	var config struct {
		Plugins []struct {
			IPMasq bool
			MTU    int
			IPAM   struct{ Ranges [][]struct{ Subnet string } }
		}
	}
	testneed.Must(t, json.Unmarshal([]byte(m.Read(BridgePath)), &config))
	return fmt.Sprint(config.Plugins[0])
}

func TestBridgeFollowsTheCluster(t *testing.T) {
	m := nodetest.NewMachine(t)
	network, ranges := NewNetwork(m.Root), []string{"10.244.1.0/24", "fd00:1::/64"}
	testneed.Must(t, network.Follow(t.Context(), Wanted{Bridge: true, PodRanges: ranges}))
	if got := describeBridge(t, m); got != "{true 0 {[[{10.244.1.0/24}] [{fd00:1::/64}]]}}" {
		t.Errorf("a cluster without routes between its nodes gave %s", got)
	}
	testneed.Must(t, network.Follow(t.Context(), Wanted{Bridge: true, PodRanges: ranges[:1], Settings: settings}))
	const routed = "{false 1400 {[[{10.244.1.0/24}]]}}"
	if got := describeBridge(t, m); got != routed {
		t.Errorf("got %s, want %s", got, routed)
	}
	for _, malformed := range []Wanted{
		{Bridge: true, PodRanges: []string{"nonsense"}},
		{Bridge: true, PodRanges: ranges, Settings: clusterstate.NodeSettings{PodSubnet: "10.244.0.0/16; flush ruleset"}},
		{Settings: clusterstate.NodeSettings{ServiceSubnet: "10.96.0.0"}},
	} {
		if network.Follow(t.Context(), malformed) == nil || describeBridge(t, m) != routed {
			t.Errorf("%+v must be refused, and change nothing", malformed)
		}
	}
}

func TestOnlyOurConfigIsRemoved(t *testing.T) {
	for name, remove := range map[string]func(*Network) error{
		"no plugin": func(n *Network) error { return n.Follow(t.Context(), Wanted{PodRanges: []string{"10.244.1.0/24"}}) },
		"no range":  func(n *Network) error { return n.Follow(t.Context(), Wanted{Bridge: true}) },
		"forgotten": (*Network).Forget,
	} {
		m := nodetest.NewMachine(t)
		m.Write("/etc/cni/net.d/10-addon.conflist", "{}")
		network := NewNetwork(m.Root)
		testneed.Must(t, network.Follow(t.Context(), Wanted{Bridge: true, PodRanges: []string{"10.244.1.0/24"}, Settings: settings}))
		testneed.Must(t, remove(network))
		if left, _ := os.ReadDir(m.Path("/etc/cni/net.d")); len(left) != 1 || left[0].Name() != "10-addon.conflist" {
			t.Errorf("%s left %v", name, left)
		}
	}
}

func TestProblemGoesWithThePlugin(t *testing.T) {
	m := nodetest.NewMachine(t)
	network := NewNetwork(m.Root)
	m.Write(hostnet.ProblemPath, "node b is elsewhere\n")
	if got := fmt.Sprint(network.Problem()); got != "node b is elsewhere" {
		t.Errorf("got %q", got)
	}
	testneed.Must(t, network.Follow(t.Context(), Wanted{Settings: settings}))
	if err := network.Problem(); err != nil {
		t.Errorf("without the plugin there is still %q", err)
	}
}

func TestUpstreamNamesWhatAPodCanReach(t *testing.T) {
	for resolvConf, want := range map[string]string{
		"": "#",
		"# No DNS servers known.\nsearch .\nnameserver\n":                                     "#",
		"nameserver 127.0.0.1\nnameserver fe80::1%2\nnameserver 10.96.0.10\nnameserver {x}\n": "#",
		"nameserver 192.168.1.1\nnameserver fd00::1\n# Too many.\nnameserver 169.254.0.53\n":  "forward . 192.168.1.1:53 [fd00::1]:53 169.254.0.53:53 {",
		strings.Repeat("nameserver 192.168.1.1\n", maxUpstreams) + "nameserver 192.168.1.2\n": "forward . " + strings.Repeat("192.168.1.1:53 ", maxUpstreams) + "{",
	} {
		m := nodetest.NewMachine(t)
		m.Write(resolvConfPath, resolvConf)
		testneed.Must(t, NewNetwork(m.Root).Follow(t.Context(), Wanted{Settings: settings}))
		if got := m.Read(hostnet.UpstreamPath); !strings.HasPrefix(got, want) {
			t.Errorf("%q gave %q, want %q", resolvConf, got, want)
		}
	}
}
