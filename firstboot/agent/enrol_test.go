package agent

import (
	"crypto/ed25519"
	"crypto/tls"
	"os"
	"slices"
	"strings"
	"testing"

	"imgbuild/firstboot/internal/identity"
	"imgbuild/firstboot/internal/identity/state"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/enrol"
	"imgbuild/internal/testutil/testneed"
	"imgbuild/pkg/nodeconfig"
)

type decision = func(nodetest.Enrolment) enrol.Answer

// registry admits a device that it knows, or one with a fleet key or a token for a free name.
func registry() decision {
	names := map[string]string{}
	return func(e nodetest.Enrolment) enrol.Answer {
		for name, device := range names {
			if device == e.DeviceID {
				return enrol.Answer{Outcome: enrol.Admitted, Name: name}
			}
		}
		switch {
		case names[e.Name] != "":
			return enrol.Answer{Outcome: enrol.Refused, Reason: "another machine has the name"}
		case e.FleetKeyID == "" && e.Token == "":
			return enrol.Answer{Outcome: enrol.Waiting, Reason: "run 'imgbuild nodes approve'"}
		}
		names[e.Name] = e.DeviceID
		return enrol.Answer{Outcome: enrol.Admitted, Name: e.Name}
	}
}

func always(answer enrol.Answer) decision {
	return func(nodetest.Enrolment) enrol.Answer { return answer }
}

// controlledCluster returns a cluster that runs the controller.
func controlledCluster(t *testing.T, decide decision) *nodetest.Cluster {
	cluster := nodetest.NewCluster(t)
	cluster.With(func(d *nodetest.Data) {
		d.Controller = &nodetest.Controller{Decide: decide}
		d.Publish(clusterstate.NetworkBridge, clusterstate.NodeSettings{})
	})
	return cluster
}

func control(cluster *nodetest.Cluster, change func(*nodetest.Controller)) {
	cluster.With(func(d *nodetest.Data) { change(d.Controller) })
}

func enrolments(cluster *nodetest.Cluster) (seen []nodetest.Enrolment) {
	control(cluster, func(c *nodetest.Controller) { seen = slices.Clone(c.Seen) })
	return seen
}

// fleetNode is a worker that was built with --cluster. fields are further ones of its config.
func fleetNode(t *testing.T, cluster *nodetest.Cluster, fields ...string) *testNode {
	n := newNode(t, cluster)
	n.configure(`"join":{"endpoint":%q,"caPins":[%q]}%s`, cluster.Endpoint(), cluster.Pin, strings.Join(append([]string{""}, fields...), ","))
	_, key, err := ed25519.GenerateKey(nil)
	testneed.Must(t, err)
	n.Write(enrol.FleetKeyPath, string(enrol.EncodeKey(key)))
	return n
}

// awaitStatus waits for a state, with a phrase in its message or notices.
func (n *testNode) awaitStatus(want status.State, phrase string) {
	n.t.Helper()
	n.until(string(want)+" with "+phrase, func() bool {
		current, _ := status.Read(n.Root)
		return current.State == want && strings.Contains(current.String(), phrase)
	})
}

// awaitNewCertificate waits until the node is Ready with another certificate than old.
func (n *testNode) awaitNewCertificate(old string) {
	n.t.Helper()
	n.until("a new certificate", func() bool { return !slices.Contains([]string{"", old}, n.Read(kubelet.CurrentCertPath)) })
	n.awaitStatus(status.Ready, "")
}

func TestFleetKeyJoinsAsTheInventorySays(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		taint := nodeconfig.Taint{Key: "shop", Value: "berlin", Effect: "NoSchedule"}
		cluster := controlledCluster(t, always(enrol.Answer{Outcome: enrol.Admitted, Name: "till-3", Taints: []nodeconfig.Taint{taint}}))
		n := fleetNode(t, cluster, `"name":"configured"`)
		n.SetDMI("product_serial", "SN-77")
		n.boot()
		name := n.awaitReady()
		n.powerOff()
		if config := n.kubeletConfig(); name != "till-3" || n.hostname != name || !slices.Contains(config.Taints, taint) ||
			!config.ServerTLSBootstrap || n.starts != 1 {
			t.Errorf("%s, with %d kubelet starts and %+v", name, n.starts, config)
		}
		seen := enrolments(cluster)
		if len(seen) != 1 || seen[0].FleetKeyID == "" || seen[0].Name != "configured" || seen[0].Hardware.Serial != "SN-77" || seen[0].Live {
			t.Errorf("the controller saw %+v", seen)
		}
		if info, err := os.Stat(n.Path(identity.DeviceKeyPath)); err != nil || info.Mode() != 0o600 {
			t.Errorf("the device key: %v, %v", info, err)
		}
		if n.Has(enrol.FleetKeyPath) || n.Has(kubelet.BootstrapPath) || strings.Contains(n.said()+n.Read(state.Path), "minted") {
			t.Error("a bootstrap secret is still on the machine")
		}
	})
}

func TestLiveMachineSaysSoAndLeavesOutPlaceholders(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster := controlledCluster(t, registry())
		var names []string
		for _, mac := range []string{"00:00:5e:00:53:01", "00:00:5e:00:53:02"} {
			n := fleetNode(t, cluster)
			n.Write(nodeconfig.LiveMarkerPath, "")
			n.SetDMI("product_uuid", "03000200-0400-0500-0006-000700080009")
			n.SetDMI("product_serial", "To Be Filled By O.E.M.")
			n.AddNIC("eno1", "pci", mac)
			n.boot()
			names = append(names, n.awaitReady())
			seen := enrolments(cluster)
			if last := seen[len(seen)-1]; !last.Live || last.Hardware.UUID+last.Hardware.Serial != "" || !slices.Equal(last.Hardware.MACs, []string{mac}) {
				t.Errorf("the controller saw %+v", last)
			}
		}
		if names[0] == names[1] {
			t.Errorf("both are %s", names[0])
		}
	})
}

func TestVerdictIsShownUntilItChanges(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster := controlledCluster(t, registry())
		first := fleetNode(t, cluster, `"name":"till"`)
		first.boot()
		first.awaitReady()

		second := fleetNode(t, cluster, `"name":"till"`)
		second.boot()
		second.await("Waiting: till is refused: another machine has the name")
		control(cluster, func(c *nodetest.Controller) {
			c.Decide = always(enrol.Answer{Outcome: enrol.Waiting, Reason: "ask\x1b[2J an operator"})
		})
		second.await("Waiting: till waits to be admitted: ask [2J an operator")
		asked := len(enrolments(cluster))
		second.until("more tries", func() bool { return len(enrolments(cluster)) > asked+2 })
		if strings.Count(second.said(), "admitted: ask") != 1 || second.Has(kubelet.CAPath) || !second.Has(enrol.FleetKeyPath) {
			t.Error("a machine that waits has repeated itself, or has been changed")
		}
		control(cluster, func(c *nodetest.Controller) { c.Decide = always(enrol.Answer{Outcome: enrol.Admitted, Name: "till-2"}) })
		if name := second.awaitReady(); name != "till-2" {
			t.Errorf("named %s", name)
		}
	})
}

func TestControllerOfAnotherClusterIsToldNothing(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster := controlledCluster(t, registry())
		n := fleetNode(t, cluster)
		n.configure(`"join":{"endpoint":%q,"caPins":[%q]}`, cluster.Endpoint(), nodetest.NewAuthority(t).Pin)
		n.boot()
		n.awaitStatus(status.Waiting, "not a control plane of this cluster")
		if seen := enrolments(cluster); len(seen) > 0 {
			t.Errorf("it saw %+v", seen)
		}
	})
}

func TestUnusableAnswerChangesNothing(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		other := nodetest.NewCluster(t)
		for cause, answer := range map[string]enrol.Answer{
			"not a valid node name":     {Outcome: enrol.Admitted, Name: "a --node-labels=b"},
			"it is for another cluster": {Outcome: enrol.Admitted, Name: "a", Kubeconfig: other.Kubeconfig(token)},
		} {
			n := fleetNode(t, controlledCluster(t, always(answer)))
			n.boot()
			n.awaitStatus(status.Waiting, cause)
			if n.Has(kubelet.BootstrapPath) {
				t.Errorf("%s: the kubelet was given it", cause)
			}
		}
	})
}

func TestLostOrRejectedCertificateIsReplacedUnaided(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster := controlledCluster(t, registry())
		// A generic image, which has only the stick's word on where its cluster is.
		n, name := joinedNode(t, cluster)
		n.powerOff()
		// The first join asks twice if the kubelet is slow, as the device key then gets a turn after the stick.
		first := enrolments(cluster)
		n.Remove(kubelet.CertDir)
		n.boot()
		n.awaitReady()

		old := n.Read(kubelet.CurrentCertPath)
		pair, err := tls.X509KeyPair([]byte(old), []byte(old))
		testneed.Must(t, err)
		cluster.With(func(d *nodetest.Data) { d.Revoked = pair.Leaf.SerialNumber.String() })
		n.awaitNewCertificate(old)
		n.awaitStatus(status.Ready, name)
		seen := enrolments(cluster)[len(first):]
		if len(seen) != 2 || seen[1].DeviceID != first[0].DeviceID || seen[0].Token+seen[1].Token != "" {
			t.Errorf("the controller saw %+v", seen)
		}
	})
}

func TestSpentTokenIsFetchedAgain(t *testing.T) {
	for name, spend := range map[string]func(*nodetest.Data){
		"expired": func(d *nodetest.Data) { d.Tokens = nil },
		"denied": func(d *nodetest.Data) {
			d.Controller.Denials = []nodetest.Denial{{Node: "till", Token: d.Tokens[len(d.Tokens)-1], Reason: "another key has used the token"}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			nodetest.Simulate(t, func(t *testing.T) {
				cluster := controlledCluster(t, registry())
				n := fleetNode(t, cluster, `"name":"till"`)
				n.unapproved = n.clusters
				n.boot()
				n.until("the first attempt", func() bool { return n.Has(kubelet.KubeconfigPath) })
				cluster.With(spend)
				n.until("the second token", func() bool { return strings.Contains(n.Read(kubelet.BootstrapPath), "m00002.") })
				n.unapproved = nil
				n.awaitReady()
			})
		})
	}
}

func TestPowerCutAtAnyPointEndsInOneNode(t *testing.T) {
	for name, reached := range map[string]func(*testNode) bool{
		"key made":       func(n *testNode) bool { return n.Has(identity.DeviceKeyPath) },
		"admitted":       func(n *testNode) bool { return len(enrolments(n.clusters[0])) > 0 },
		"token stored":   func(n *testNode) bool { return n.Has(kubelet.BootstrapPath) },
		"certificate":    func(n *testNode) bool { return n.Has(kubelet.CurrentCertPath) },
		"fleet key gone": func(n *testNode) bool { return !n.Has(enrol.FleetKeyPath) },
	} {
		t.Run(name, func(t *testing.T) {
			nodetest.Simulate(t, func(t *testing.T) {
				cluster := controlledCluster(t, registry())
				n := fleetNode(t, cluster, `"name":"till"`)
				n.boot()
				n.until(name, func() bool { return reached(n) })
				n.powerOff()
				// The kubelet does not sync its files, and the machine stays off for long.
				n.Remove(kubelet.CertDir)
				cluster.With(func(d *nodetest.Data) { d.Tokens = nil })
				n.boot()
				again := n.awaitReady()
				cluster.With(func(d *nodetest.Data) {
					if again != "till" || len(d.Nodes) != 1 {
						t.Errorf("it is %s, one of %d", again, len(d.Nodes))
					}
				})
			})
		})
	}
}

func TestCopiedDiskAsksAsAnotherWorker(t *testing.T) {
	for _, role := range []nodeconfig.Role{nodeconfig.Worker, nodeconfig.ControlPlane} {
		t.Run(string(role), func(t *testing.T) {
			nodetest.Simulate(t, func(t *testing.T) {
				cluster := controlledCluster(t, registry())
				n := fleetNode(t, cluster, `"name":"original"`, `"cluster":{"serviceSubnet":"10.96.0.0/12"}`)
				n.setRole(role)
				n.boot()
				n.awaitReady()
				n.powerOff()
				original := n.Read(identity.DeviceKeyPath)

				n.SetDMI("product_uuid", uuidB)
				n.boot()
				n.await("rebooting once")
				n.boot()
				n.await("waits to be admitted")
				n.powerOff()
				seen := enrolments(cluster)
				if last := seen[len(seen)-1]; last.Role != nodeconfig.Worker || last.Name == "original" || n.Read(identity.DeviceKeyPath) == original {
					t.Errorf("the controller saw %+v", last)
				}
				if code, out := n.command("restore-identity"); code != 0 || n.Read(identity.DeviceKeyPath) != original {
					t.Errorf("the key has not come back: %s", out)
				}
			})
		})
	}
}

func TestDamagedKeysAreNamedAndKept(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		n := fleetNode(t, controlledCluster(t, registry()))
		n.Write(enrol.FleetKeyPath, "torn")
		n.Write(identity.DeviceKeyPath, "torn")
		n.boot()
		n.awaitStatus(status.Waiting, "enrolment: "+identity.DeviceKeyPath+" is damaged")
		if n.Read(identity.DeviceKeyPath) != "torn" {
			t.Error("the device key was replaced")
		}
		n.Remove(identity.DeviceKeyPath)
		n.awaitStatus(status.Waiting, "waits to be admitted")
		n.awaitStatus(status.Waiting, enrol.FleetKeyPath+": it does not hold an Ed25519")
	})
}
