package agent

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/kubelet/manager"
	"imgbuild/firstboot/internal/nodesync"
	"imgbuild/firstboot/internal/nodesync/cni"
	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/sys/hostnet"
)

func publish(cluster *nodetest.Cluster, settings clusterstate.NodeSettings) {
	cluster.With(func(d *nodetest.Data) { d.Publish(clusterstate.NetworkBridge, settings) })
}

func publishPool(cluster *nodetest.Cluster, config string) {
	publish(cluster, clusterstate.NodeSettings{Pools: map[string]string{"worker": config, "gpu": "maxPods: 7\n"}})
}

func annotationOf(cluster *nodetest.Cluster, name, key string) (value string) {
	cluster.With(func(d *nodetest.Data) { value = d.Nodes[name].Metadata.Annotations[key] })
	return value
}

// awaitPool waits until a config is in force, and neither on trial nor in place of another.
func (n *testNode) awaitPool(config string) {
	n.t.Helper()
	n.until("the config "+config, func() bool {
		return n.Read(kubelet.PoolPath) == config && !strings.Contains(n.Read(status.Path), manager.PoolSubject)
	})
}

func TestPoolConfigIsFollowed(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster := controlledCluster(t, registry())
		n, name := joinedNode(t, cluster)
		publishPool(cluster, "maxPods: 50\n")
		n.awaitPool("maxPods: 50\n")

		n.boot()
		n.awaitReady()
		n.locked(func() {
			if n.starts != 1 || n.Read(kubelet.PoolPath) == "" || strings.Contains(n.log.String(), "on trial") {
				t.Errorf("after a reboot the kubelet started %d times", n.starts)
			}
		})
		cluster.With(func(d *nodetest.Data) { d.Nodes[name].Metadata.Labels[clusterstate.PoolLabel] = "gpu" })
		n.awaitPool("maxPods: 7\n")
		publish(cluster, clusterstate.NodeSettings{})
		n.until("the drop-in go", func() bool { return !n.Has(kubelet.PoolPath) })
	})
}

func TestCheckpointGoesOnlyWithTheCPUPolicy(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		const checkpoint = "/var/lib/kubelet/cpu_manager_state"
		cluster := controlledCluster(t, registry())
		n, _ := joinedNode(t, cluster)
		for _, step := range []struct {
			config string
			kept   bool
		}{{"maxPods: 50\n", true}, {"cpuManagerPolicy: static\n", false}, {"cpuManagerPolicy: static\nmaxPods: 9\n", true}, {"maxPods: 50\n", false}} {
			n.Write(checkpoint, "{}")
			publishPool(cluster, step.config)
			n.awaitPool(step.config)
			if n.Has(checkpoint) != step.kept {
				t.Errorf("with %q the checkpoint is kept: %t", step.config, !step.kept)
			}
		}
	})
}

func TestBadPoolConfigIsRolledBackOnce(t *testing.T) {
	for bad, reason := range map[string]string{
		crashing: `keeps exiting: "command failed" err="failed to validate kubelet configuration, error: invalid configuration: maxPods must not be a negative number`,
		hanging:  "500 Internal Server Error",
	} {
		t.Run(bad, func(t *testing.T) {
			nodetest.Simulate(t, func(t *testing.T) {
				cluster := controlledCluster(t, registry())
				n, name := joinedNode(t, cluster)
				problem := func() string { return annotationOf(cluster, name, clusterstate.KubeletProblemAnnotation) }
				publishPool(cluster, "maxPods: 50\n")
				n.awaitPool("maxPods: 50\n")

				publishPool(cluster, bad)
				n.until("the annotation", func() bool { return strings.Contains(problem(), reason) })
				if n.Read(kubelet.PoolPath) != "maxPods: 50\n" || strings.Contains(problem(), "TypeMeta") {
					t.Errorf("%q is in force, and the Node says %s", n.Read(kubelet.PoolPath), problem())
				}
				n.boot()
				n.awaitStatus(status.Ready, reason)
				if strings.Contains(n.said(), "on trial") {
					t.Error("it was tried again")
				}

				publishPool(cluster, "maxPods: 60\n")
				n.awaitPool("maxPods: 60\n")
				n.until("the annotation go", func() bool { return problem() == "" })
			})
		})
	}
}

func TestPowerCutInATrialLeavesTheGoodConfig(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster := controlledCluster(t, registry())
		n, _ := joinedNode(t, cluster)
		publishPool(cluster, "maxPods: 50\n")
		n.awaitPool("maxPods: 50\n")
		n.powerOff()
		publishPool(cluster, stalling)
		for range 2 {
			cluster.With(func(d *nodetest.Data) { d.Down = false })
			n.boot()
			n.until("the trial", func() bool { return n.Read(kubelet.PoolPath) == stalling })
			n.powerOff()

			cluster.With(func(d *nodetest.Data) { d.Down = true })
			n.boot()
			n.until("the kubelet", func() (running bool) {
				n.locked(func() { running = n.running })
				return running
			})
			n.powerOff()
			if n.Read(kubelet.PoolPath) != "maxPods: 50\n" {
				t.Fatalf("the kubelet started with %q", n.Read(kubelet.PoolPath))
			}
		}
		cluster.With(func(d *nodetest.Data) { d.Down = false })
		n.boot()
		n.awaitStatus(status.Ready, "stopped in each of 2 trials")
	})
}

func TestCABundleComesAndGoes(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster := controlledCluster(t, registry())
		n, _ := joinedNode(t, cluster)
		first, second := nodetest.NewAuthority(t).PEM, nodetest.NewAuthority(t).PEM
		n.Write("/usr/local/share/ca-certificates/owners.crt", "theirs")
		expect := func(bundle string, mtu, restarts int, want ...string) {
			t.Helper()
			// The network follows the store, so the MTU shows that the settings have been taken.
			publish(cluster, clusterstate.NodeSettings{CABundle: bundle, MTU: mtu})
			n.until("the settings", func() bool { return strings.Contains(n.Read(cni.BridgePath), fmt.Sprint(mtu)) })
			got := []string{n.Read("/usr/local/share/ca-certificates/imgbuild-cluster-1.crt"), n.Read("/usr/local/share/ca-certificates/imgbuild-cluster-2.crt")}
			n.locked(func() {
				if !slices.Equal(got, want) || n.containerdRestarts != restarts || n.storeUpdates != restarts {
					t.Errorf("at MTU %d: %d restarts, with %q", mtu, n.containerdRestarts, got)
				}
			})
		}
		expect("", 1301, 0, "", "")
		expect(first+second, 1302, 1, first, second)
		n.boot()
		expect(first+second, 1303, 1, first, second)
		expect("not PEM", 1304, 1, first, second)
		n.awaitStatus(status.Ready, "CA bundle: it holds no PEM certificate")
		expect(second, 1305, 2, second, "")
		expect("", 1306, 3, "", "")
		expect("", 1307, 3, "", "")
		if !n.Has("/usr/local/share/ca-certificates/owners.crt") {
			t.Error("the owner's CA is gone")
		}
	})
}

func TestNetworkProblemIsCopiedAndTheBridgeStepsAside(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster := controlledCluster(t, registry())
		n, name := joinedNode(t, cluster)
		problem := func() string { return annotationOf(cluster, name, clusterstate.NetworkProblemAnnotation) }
		n.Write(hostnet.ProblemPath, "far is behind a router\n")
		n.awaitStatus(status.Ready, "far is behind a router")
		n.until("the annotation", func() bool { return problem() == "far is behind a router" })

		cluster.With(func(d *nodetest.Data) { d.Publish(clusterstate.NetworkNone, clusterstate.NodeSettings{}) })
		n.await("waits for the cluster's network add-on")
		if n.Has(cni.BridgePath) || problem() != "" {
			t.Errorf("the bridge or the annotation %q is left", problem())
		}
	})
}

func TestSettingsOfALaterReleaseChangeNothing(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster := controlledCluster(t, registry())
		n, _ := joinedNode(t, cluster)
		publishPool(cluster, "maxPods: 50\n")
		n.awaitPool("maxPods: 50\n")
		cluster.With(func(d *nodetest.Data) {
			d.Publish(clusterstate.NetworkNone, clusterstate.NodeSettings{})
			d.ConfigMaps["kube-public/imgbuild"][clusterstate.NodeSettingsKey] = `{"version":2}`
		})
		n.awaitStatus(status.Ready, "format version 2")
		n.powerOff()
		if !n.Has(cni.BridgePath) || !n.Has(kubelet.PoolPath) {
			t.Error("the node has lost its settings")
		}
	})
}

func TestInventoryLabelsWin(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster := controlledCluster(t, registry())
		n, name := joinedNode(t, cluster)
		owned := func() string { return annotationOf(cluster, name, nodesync.OwnedLabelsAnnotation) }
		cluster.With(func(d *nodetest.Data) {
			d.Nodes[name].Metadata.Annotations[clusterstate.InventoryLabelsAnnotation] = "site,zone"
			maps.Copy(d.Nodes[name].Metadata.Labels, map[string]string{"site": "row", "zone": "row", clusterstate.PoolLabel: "gpu"})
		})
		n.until("the agent give up the key", func() bool { return !strings.Contains(owned(), "site") })
		if labels := labelsOf(cluster, name); labels["site"] != "row" || labels["zone"] != "row" || labels[clusterstate.PoolLabel] != "gpu" {
			t.Errorf("got %v", labels)
		}
		cluster.With(func(d *nodetest.Data) {
			delete(d.Nodes[name].Metadata.Annotations, clusterstate.InventoryLabelsAnnotation)
		})
		n.until("the image's label", func() bool { return labelsOf(cluster, name)["site"] == "a" })
	})
}

// An API server that has just started answers 403 until it has loaded its roles.
func TestSettingsArriveAfterARefusal(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		const public, kubeletSettings = "kube-public/imgbuild", "kube-system/kubelet-config"
		cluster := controlledCluster(t, registry())
		n, _ := joinedNode(t, cluster)
		var withheld map[string]string
		cluster.With(func(d *nodetest.Data) {
			d.Publish(clusterstate.NetworkBridge, clusterstate.NodeSettings{MTU: 1301})
			withheld = d.ConfigMaps[public]
			delete(d.ConfigMaps, public)
		})
		n.awaitStatus(status.Ready, "ConfigMap "+public)
		cluster.With(func(d *nodetest.Data) { d.ConfigMaps[public] = withheld })
		n.until("the settings", func() bool { return strings.Contains(n.Read(cni.BridgePath), "1301") })

		n.powerOff()
		cluster.With(func(d *nodetest.Data) { delete(d.ConfigMaps, kubeletSettings) })
		n.boot()
		n.awaitReady()
		cluster.With(func(d *nodetest.Data) {
			d.ConfigMaps[kubeletSettings] = map[string]string{"kubelet": "clusterDNS: [10.200.0.53]"}
		})
		n.until("the name server", func() bool { return strings.Contains(fmt.Sprint(n.kubeletConfig()), "10.200.0.53") })
	})
}

func TestNodeReportsWhatItHas(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster := controlledCluster(t, registry())
		n, name := joinedNode(t, cluster)
		await := func(phrases ...string) {
			t.Helper()
			for _, phrase := range phrases {
				n.until(phrase, func() bool {
					return strings.Contains(annotationOf(cluster, name, clusterstate.SettingsReportAnnotation), phrase)
				})
			}
		}
		publish(cluster, clusterstate.NodeSettings{CABundle: "not PEM"})
		await(`"revision":"2"`, "CA bundle: it holds no PEM certificate")
		publish(cluster, clusterstate.NodeSettings{})
		await(`"revision":"3","pool":"worker","followsKeys":true,"takesOrders":true}`)
		n.Write("/etc/cni/net.d/10-flannel.conflist", "{}")
		await("10-flannel.conflist beside the built-in network")
	})
}

// A pod keeps the MTU that it starts with, so none may start before the controller has named it.
func TestNodeOfAClusterJustFoundedWaitsForTheSettings(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster := controlledCluster(t, registry())
		n, _ := joinedNode(t, cluster)
		n.powerOff()
		if err := cni.NewNetwork(n.Root).Forget(); err != nil {
			t.Fatal(err)
		}
		cluster.With(func(d *nodetest.Data) { d.ConfigMaps["kube-public/imgbuild"] = map[string]string{"version": "1"} })
		n.boot()
		n.awaitStatus(status.Joined, "waits for imgbuild-controller to publish")
		if n.Has(cni.BridgePath) {
			t.Errorf("pods can start, with %s", n.Read(cni.BridgePath))
		}
		publish(cluster, clusterstate.NodeSettings{MTU: 1300})
		n.awaitReady()
		if got := n.Read(cni.BridgePath); !strings.Contains(got, "1300") {
			t.Errorf("the node is Ready with %s", got)
		}
	})
}
