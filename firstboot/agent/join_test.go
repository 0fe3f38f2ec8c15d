package agent

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"imgbuild/firstboot/internal/identity/state"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/nodesync/cni"
	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/osimage/configarea"
	"imgbuild/internal/testutil/testneed"
	"imgbuild/pkg/nodeconfig"
)

func labelsOf(cluster *nodetest.Cluster, name string) (labels map[string]string) {
	cluster.With(func(d *nodetest.Data) { labels = maps.Clone(d.Nodes[name].Metadata.Labels) })
	return labels
}

func serveText(t *testing.T, text string) string {
	address := nodetest.NewHost() + ":8080"
	nodetest.Serve(t, address, nil, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, text) })
	return "http://" + address + "/hush"
}

func TestLateStickJoinsNamesAndLabels(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster := imgbuildCluster(t)
		n := newNode(t, cluster)
		n.configure(`"name":"configured","labels":{"site":"a","rack":"none","node-role.kubernetes.io/x":""},"taints":[{"key":"shop","effect":"NoSchedule"}]`)
		n.boot()
		n.await("Waiting: configured has no credential yet")
		n.PlugStick("sdb", files{"join.txt": cluster.JoinCommand(token),
			"node.toml": "name = 'till-3'\ntaints = ['shop=yes:NoSchedule']\n[labels]\nrack = 'r1'"})
		if name := n.awaitReady(); name != "till-3" || n.Read("/etc/hostname") != "till-3\n" {
			t.Errorf("named %s", name)
		}
		n.powerOff()
		labels := labelsOf(cluster, "till-3")
		for key, want := range map[string]string{"site": "a", "rack": "r1", "imgbuild/role": "worker", "imgbuild/version": "1.2.0-site",
			"hardware.imgbuild/vendor": "Dell-Inc"} {
			if labels[key] != want {
				t.Errorf("%s is %q", key, labels[key])
			}
		}
		config := n.kubeletConfig()
		if !slices.Equal(config.Taints, []nodeconfig.Taint{{Key: "shop", Value: "yes", Effect: "NoSchedule"}}) || config.CgroupDriver != "systemd" {
			t.Errorf("got %+v", config)
		}
		if n.hostname != "till-3" || n.starts != 1 || strings.Contains(n.Read(kubelet.FlagsPath), "node-role") {
			t.Errorf("host name %s, %d kubelet starts, flags %s", n.hostname, n.starts, n.Read(kubelet.FlagsPath))
		}
		if !strings.Contains(n.Read(cni.BridgePath), "10.244.0.0/24") || !n.Has("/opt/cni/bin/bridge") {
			t.Error("there is no pod network")
		}
		if n.Has(kubelet.BootstrapPath) || strings.Contains(n.said()+n.Read(state.Path)+n.Read(status.Path), token) {
			t.Error("the token is still on the machine")
		}
	})
}

func TestEveryURLSourceJoins(t *testing.T) {
	for _, source := range []string{"config", "kernel", "guestinfo"} {
		t.Run(source, func(t *testing.T) {
			nodetest.Simulate(t, func(t *testing.T) {
				cluster := imgbuildCluster(t)
				n := newNode(t, cluster)
				urls := map[string]string{source: serveText(t, token)}
				n.configure(`"join":{"url":%q,"endpoint":%q,"caPins":[%q]}`, urls["config"], cluster.Endpoint(), cluster.Pin)
				n.Write("/proc/cmdline", "ro imgbuild.join-url="+urls["kernel"])
				n.guestURL = urls["guestinfo"]
				n.boot()
				n.awaitReady()
				if strings.Contains(n.said(), "hush") {
					t.Error("the URL is in the log")
				}
			})
		})
	}
}

func TestDeliveredCredentialIsErasedOnlyAfterTheJoin(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster := imgbuildCluster(t)
		n := newNode(t, cluster)
		partition, err := configarea.NewPartition([]byte("{}"))
		testneed.Must(t, err)
		archive, err := configarea.Pack([]byte(token))
		testneed.Must(t, err)
		slot, err := configarea.NewSlot(archive)
		testneed.Must(t, err)
		copy(partition[configarea.SlotOffset:], slot)
		n.Write(nodeconfig.ConfigPartitionPath, string(partition))
		n.Write(nodeconfig.BootstrapKubeconfigPath, cluster.Kubeconfig(token))
		copies := func() (bool, bool) {
			embedded, err := configarea.ReadPartition(n.Path(nodeconfig.ConfigPartitionPath))
			testneed.Must(t, err)
			return embedded != nil, n.Has(nodeconfig.BootstrapKubeconfigPath)
		}
		n.unapproved = n.clusters
		n.boot()
		n.await("approve its request")
		if info, err := os.Stat(n.Path(kubelet.BootstrapPath)); err != nil || info.Mode() != 0o600 {
			t.Errorf("got %v, %v", info, err)
		}
		if embedded, file := copies(); !embedded || !file {
			t.Error("erased before the join")
		}
		n.unapproved = nil
		n.awaitReady()
		if embedded, file := copies(); embedded || file {
			t.Error("not erased after the join")
		}
	})
}

func TestBadCredentialsShowTheirCauseAndBlockNoGoodOne(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster, other := imgbuildCluster(t), imgbuildCluster(t)
		n := newNode(t, cluster)
		n.configure(`"join":{"url":%q,"caPins":[%q]}`, serveText(t, other.Kubeconfig(token)), cluster.Pin)
		n.Write(nodeconfig.BootstrapKubeconfigPath, cluster.Kubeconfig(nodetest.ExpiredToken))
		n.PlugStick("sdb", files{"kubeconfig": strings.Replace(cluster.Kubeconfig(token), "token:", "exec: {}, token:", 1)})
		n.boot()
		for _, cause := range []string{"): it is for another cluster", "bootstrap.kubeconfig: the API server rejects the credential, which has expired",
			"/dev/sdb1:kubeconfig: line 4: exec"} {
			n.until(cause, func() bool {
				current, _ := status.Read(n.Root)
				return current.State == status.Waiting && strings.Contains(current.String(), cause)
			})
		}
		if n.Has(kubelet.CAPath) {
			t.Error("a refused credential changed the node")
		}
		n.PlugStick("sdc", files{"kubeconfig": cluster.Kubeconfig(token)})
		n.awaitReady()
		other.With(func(d *nodetest.Data) {
			if len(d.SeenTokens) > 0 {
				t.Error("the other cluster was sent a token")
			}
		})
	})
}

func TestCredentialThatMayNotAskForACertificate(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster := imgbuildCluster(t)
		cluster.With(func(d *nodetest.Data) { d.DeniesCSR = true })
		n := newNode(t, cluster)
		n.PlugStick("sdb", files{"kubeconfig": cluster.Kubeconfig(token)})
		n.boot()
		n.await("may not request a node certificate")
		cluster.With(func(d *nodetest.Data) { d.DeniesCSR = false })
		n.awaitReady()
	})
}

func TestAttemptThatComesToNothingGivesWay(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		for _, tokenExpires := range []bool{false, true} {
			silent, cluster := imgbuildCluster(t), imgbuildCluster(t)
			n := newNode(t, silent, cluster)
			n.unapproved = n.clusters[:1]
			n.Write(nodeconfig.BootstrapKubeconfigPath, silent.Kubeconfig(token))
			n.boot()
			n.until("the first attempt", func() bool { return n.Has(kubelet.KubeconfigPath) })
			if tokenExpires {
				silent.With(func(d *nodetest.Data) { d.Tokens = nil })
				n.await("has expired")
			}
			n.PlugStick("sdb", files{"kubeconfig": cluster.Kubeconfig(token)})
			n.await("is a node of " + cluster.URL)
		}
	})
}

func TestPowerCutMidJoinWithTheStickGone(t *testing.T) {
	for name, damage := range map[string]func(*testNode){
		"no certificate":    func(*testNode) {},
		"empty certificate": func(n *testNode) { n.Write(kubelet.CurrentCertPath, "") },
		"torn kubeconfig":   func(n *testNode) { n.Write(kubelet.KubeconfigPath, "clusters: [") },
	} {
		t.Run(name, func(t *testing.T) {
			nodetest.Simulate(t, func(t *testing.T) {
				cluster := imgbuildCluster(t)
				n := newNode(t, cluster)
				n.unapproved = n.clusters
				n.PlugStick("sdb", files{"kubeconfig": cluster.Kubeconfig(token), "node.toml": `name = "till-3"`})
				n.boot()
				n.until("the kubelet's kubeconfig", func() bool { return n.Has(kubelet.KubeconfigPath) })
				n.powerOff()
				n.Unplug("sdb")
				damage(n)
				n.unapproved = nil
				n.boot()
				if name := n.awaitReady(); name != "till-3" {
					t.Errorf("named %s", name)
				}
			})
		})
	}
}

func TestStockClusterKeepsItsDNSAndItsNetwork(t *testing.T) {
	for name, test := range map[string]struct {
		prepare func(*nodetest.Data)
		want    string
	}{
		"kubeadm":      {func(*nodetest.Data) {}, "{[10.200.0.10] example.internal}"},
		"only Service": {func(d *nodetest.Data) { clear(d.ConfigMaps); d.DNSService = "10.9.0.10" }, "{[10.9.0.10] cluster.local}"},
		"neither":      {func(d *nodetest.Data) { clear(d.ConfigMaps) }, "{[] cluster.local}"},
		"later imgbuild": {func(d *nodetest.Data) {
			d.ConfigMaps["kube-public/imgbuild"] = map[string]string{"version": "2", "network": "bridge"}
		}, "{[10.200.0.10] example.internal}"},
	} {
		t.Run(name, func(t *testing.T) {
			nodetest.Simulate(t, func(t *testing.T) {
				cluster := nodetest.NewCluster(t)
				cluster.With(test.prepare)
				n := newNode(t, cluster)
				n.PlugStick("sdb", files{"join": cluster.JoinCommand(token)})
				n.boot()
				n.await("waits for the cluster's network add-on")
				n.Write(addOnConfig, "{}")
				n.awaitReady()
				if got := fmt.Sprint(n.kubeletConfig().DNS); got != test.want || n.Has(cni.BridgePath) {
					t.Errorf("DNS %s, bridge %t", got, n.Has(cni.BridgePath))
				}
			})
		})
	}
}

func TestFailedImportIsShownAndRepeatedWhileTheNodeJoins(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster := imgbuildCluster(t)
		n := newNode(t, cluster)
		n.importFailure = errors.New("no space left")
		n.PlugStick("sdb", files{"join": cluster.JoinCommand(token)})
		n.boot()
		n.awaitReady()
		n.await("no space left")
		n.locked(func() { n.importFailure = nil })
		n.until("the notice go", func() bool { return !strings.Contains(n.Read(status.Path), "no space left") })
	})
}

func TestAStickGivesTheNetworkToANewNodeOrToTheOneThatItNames(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		const file = "/etc/systemd/network/10-imgbuild-static.network"
		network := func(address string) string { return "[network]\ninterface = 'eno1'\naddress = '" + address + "'" }
		cluster := imgbuildCluster(t)
		n := newNode(t, cluster)
		n.configure(`"name":"till-3"`)
		n.PlugStick("sdb", files{"kubeconfig": cluster.Kubeconfig(token), "node.toml": network("192.0.2.5/24")})
		n.boot()
		n.awaitReady()
		n.powerOff()
		n.PlugStick("sdb", files{"node.toml": network("192.0.2.6/24")})
		n.boot()
		n.await(`takes it only from a node.toml with name = "till-3"`)
		n.powerOff()
		if !strings.Contains(n.Read(file), "Address=192.0.2.5/24") {
			t.Errorf("the network is\n%s", n.Read(file))
		}
		n.PlugStick("sdb", files{"node.toml": "name = 'till-3'\n" + network("192.0.2.7/24")})
		n.boot()
		n.until("the new address", func() bool { return n.Has(file) && strings.Contains(n.Read(file), "Address=192.0.2.7/24") })
	})
}
