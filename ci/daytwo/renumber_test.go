//go:build integration && e2e

package daytwo

import (
	"strings"
	"testing"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/shop"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/sys/fileio"
)

// renumber edits the directory as the guide says.
func (s *site) renumber(t *testing.T) {
	for _, name := range []string{"cluster.toml", "inventory.csv"} {
		text := strings.ReplaceAll(fileio.Text(s.dir, name), "192.168.77.", "192.168.78.")
		s.put(t, name, strings.ReplaceAll(text, otherHost+":5000", shop.RegistryHost)+"\n")
	}
}

// endOldNetwork is the change of the router.
func (s *site) endOldNetwork(t *testing.T) {
	s.stopDHCP()
	s.ip(t, "address delete "+testnet.Host+"/24")
	s.lan.StartDHCP(t, testnet.DHCP{Router: true, Host: otherHost})
	s.api = kube.Open(t, s.lan, s.dir)
}

// cutAllPower returns when each machine is Ready again, and has no address of the old network.
func (s *site) cutAllPower(t *testing.T) {
	before := s.api.Nodes(t)
	for _, node := range s.nodes {
		node.PowerCut(t)
	}
	for _, node := range s.nodes {
		node.PowerOn(t)
	}
	for _, node := range before {
		s.api.WaitNode(t, node.Name, kube.Ready, kube.RebootedSince(node), hasAddress("192.168.78."))
		s.expect(t, node.Name, "ip -4 address; ! ip -4 address | grep -q 192.168.77.", "")
	}
}

func TestASiteMovesToAnotherSubnetWithItsData(t *testing.T) {
	s := newSite(t, "name,role,address,gateway\ncp,controlplane,192.168.77.11/24,\nfixed,,192.168.77.21/24,192.168.77.1\nleased,,,\n")
	s.start(t, "cp", "fixed", "leased")
	shop.CopyTo(t, s.dir)
	shop.StartRegistry(t, s.lan).AddTo(t, s.dir)
	s.run(t, true, "cluster apply")
	orders := shop.Order(t, s.lan, "192.168.77.21", timeout)
	wantNextOrder := func() {
		t.Helper()
		next := shop.Order(t, s.lan, "192.168.78.21", timeout)
		if next <= orders {
			t.Errorf("order %d follows order %d", next, orders)
		}
		orders = next
	}

	s.renumber(t)
	s.run(t, false, "cluster apply", "This renumbers the site", "--yes")
	s.run(t, false, "cluster apply --yes --timeout=20s", "the site stays as it was", "in the new network")
	s.expect(t, "cp", "! ip -4 address | grep 192.168.78.", "")

	s.ip(t, "address add "+otherHost+"/24")
	s.run(t, true, "cluster apply --yes", "Step 3 of 3", "leased")
	s.endOldNetwork(t)
	s.nodes["leased"].Run(t, "networkctl", "reconfigure", "eth0") // as when its cable is plugged in again
	for name, address := range map[string]string{"cp": "192.168.78.11", "fixed": "192.168.78.21", "leased": "192.168.78."} {
		s.api.WaitNode(t, name, kube.Ready, hasAddress(address))
	}
	s.expect(t, "fixed", "ip route show default", "via "+otherHost)
	wantNextOrder()
	s.cutAllPower(t)
	wantNextOrder()
	probes := s.api.StartProbes(t, s.nodes["cp"].Shell, "fixed", "leased")
	s.api.CheckPath(t, probes[0], probes[1], 1500)
}

func TestThreeControlPlanesMoveAndKeepTheirQuorum(t *testing.T) {
	s := newSite(t, "name,role,address\ncp1,controlplane,192.168.77.11/24\ncp2,controlplane,192.168.77.12/24\ncp3,controlplane,192.168.77.13/24\n")
	s.start(t, "cp1", "cp2", "cp3")
	s.addConfigMap(t, "ledger")
	s.ip(t, "address add "+otherHost+"/24")
	s.renumber(t)

	// The operator's laptop goes to sleep halfway.
	apply := s.command(t, "cluster apply --yes")
	must(t, apply.Start())
	s.expect(t, "cp1", "grep -e --initial-advertise-peer-urls /etc/kubernetes/manifests/etcd.yaml", "192.168.78.")
	must(t, apply.Process.Kill())
	_ = apply.Wait()
	s.run(t, true, "cluster apply --yes", "Step 3 of 3")
	s.endOldNetwork(t)
	s.cutAllPower(t)
	must(t, s.api.Get(configMaps+"/ledger", &struct{}{}))
	s.await(t, "cluster status", `(?s)(\ncp\d +192.168.78.1\d [^\n]*serving.*){3}`)

	s.run(t, true, "nodes shutdown cp3 --yes")
	s.run(t, false, "nodes reboot cp1 --yes", "would lose its quorum")
	s.nodes["cp3"].AwaitPowerOff(t)
	s.await(t, "nodes shutdown cp2 --yes", "would lose its quorum")
}
