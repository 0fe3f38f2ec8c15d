package agent

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/enrol"
)

func (n *testNode) awaitNodeIP(want string) {
	n.t.Helper()
	n.until("the node IP "+want, func() bool { return strings.Contains(n.Read(kubelet.FlagsPath), "--node-ip="+want+`"`) })
}

func (n *testNode) addAddresses(addresses ...string) {
	for _, address := range addresses {
		n.locked(func() { n.addresses = append(n.addresses, netip.MustParseAddr(address)) })
	}
}

func (n *testNode) holds(address string) bool {
	addresses, _ := n.Addresses()
	return slices.Contains(addresses, netip.MustParseAddr(address))
}

func TestInventoryAddressIsHeldStoredAndFollowed(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster := controlledCluster(t, always(enrol.Answer{Outcome: enrol.Admitted, Name: "till", Address: netip.MustParsePrefix("192.0.2.51/24")}))
		n := fleetNode(t, cluster, `"network":{"nodeCIDR":"198.51.100.0/24"}`)
		n.rowAnnotations = map[string]string{clusterstate.AddressAnnotation: "192.0.2.51/24"}
		n.boot()
		n.awaitReady()
		n.powerOff()
		if n.flag("node-ip") != "192.0.2.51" || n.starts != 1 {
			t.Errorf("%s, after %d kubelet starts", n.flag("node-ip"), n.starts)
		}

		cluster.With(func(d *nodetest.Data) { d.Down = true })
		n.takenAddress = netip.MustParseAddr("192.0.2.52")
		n.boot()
		n.until("the address, with the API down", func() bool { return n.holds("192.0.2.51") })
		cluster.With(func(d *nodetest.Data) { d.Down = false })

		n.rowAnnotations[clusterstate.AddressAnnotation] = "192.0.2.52/24"
		n.awaitStatus(status.Ready, "inventory address: another machine has 192.0.2.52")
		if !n.holds("192.0.2.51") || n.flag("node-ip") != "192.0.2.51" {
			t.Error("it gave up its address for one that it cannot have")
		}
		n.locked(func() { n.takenAddress = netip.Addr{} })
		n.awaitNodeIP("192.0.2.52")
		if n.holds("192.0.2.51") {
			t.Error("it keeps the old address")
		}

		n.addAddresses("198.51.100.7")
		n.rowAnnotations[clusterstate.AddressAnnotation] = ""
		n.awaitNodeIP("198.51.100.7")
		if n.holds("192.0.2.52") {
			t.Error("it keeps an address that its row has lost")
		}
	})
}

func TestNodeCIDRIsWaitedFor(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster := controlledCluster(t, registry())
		n := fleetNode(t, cluster, `"name":"till"`, `"network":{"nodeCIDR":"198.51.100.0/24"}`)
		n.boot()
		n.addAddresses("10.0.2.15")
		n.await("Waiting: till has no address in 198.51.100.0/24")
		if n.Has(kubelet.FlagsPath) {
			t.Error("the kubelet was set up without it")
		}
		n.addAddresses("198.51.100.7")
		n.awaitReady()
		n.powerOff()
		if n.flag("node-ip") != "198.51.100.7" || n.starts != 1 {
			t.Errorf("%s, after %d kubelet starts", n.flag("node-ip"), n.starts)
		}
	})
}
