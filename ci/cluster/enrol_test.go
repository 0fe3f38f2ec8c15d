//go:build integration

package cluster

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/enrol"
)

const (
	tillName, tillSerial = "till-7", "TILL-SN-7"
	// These addresses are outside the range that DHCP leases.
	tillAddress, tillNextAddress = "192.168.77.71", "192.168.77.72"
	nodeCIDR, addressInNodeCIDR  = "192.168.77.80/29", "192.168.77.84"

	tillInventory = "name,role,serial,labels,taints,address,pool\n" +
		tillName + ",worker," + tillSerial + ",example.com/zone=shop,example.com/till=yes:NoSchedule,%s,tills\n"

	goodPool, goodMaxPods = "maxPods: 77\n", 77
)

// startTill lists a machine in a pool of its own, and switches it on with the fleet key.
func (s *site) startTill(t *testing.T) *nsnode.Node {
	s.putFile(t, "pools/tills.yaml", goodPool)
	s.putFile(t, "inventory.csv", fmt.Sprintf(tillInventory, tillAddress))
	s.applyEdits(t)
	return nsnode.Start(t, s.lan, s.workerImage.Personalize(t, "--cluster", s.dir), nsnode.Options{Serial: tillSerial})
}

// testEnrolment follows one machine of the inventory.
func (s *site) testEnrolment(t *testing.T) {
	till := s.startTill(t)
	if !t.Run("the fleet key wins the row", func(t *testing.T) { s.testFleetKey(t, till) }) {
		return
	}
	// Meanwhile the first machine tries its pool's config.
	t.Run("a second claimant is told so, and keeps to its node_cidr", s.testSecondClaimant)
	s.waitKubeletConfig(t, tillName, func(c kubeletConfig) bool { return c.MaxPods == goodMaxPods })
	waitPoolConfigPassed(t, till, goodPool)
	t.Run("a lost certificate is replaced", func(t *testing.T) { s.testLostCertificate(t, till) })
}

// waitPoolConfigPassed waits for the end of a config's trial. The kubelet shows the config from the trial's
// start, and after a power cut in the trial the node begins it anew, with one more start of the kubelet.
func waitPoolConfigPassed(t *testing.T, node *nsnode.Node, config string) {
	t.Helper()
	need.Eventually(t, timeout, "the pool's config to pass its trial", func() error {
		var ledger struct{ Good string }
		err := json.Unmarshal(node.ReadFile(t, "/var/lib/imgbuild/pool.json"), &ledger)
		if err == nil && !strings.Contains(ledger.Good, strings.TrimSpace(config)) {
			err = fmt.Errorf("the good one is %q", ledger.Good)
		}
		return err
	})
}

func (s *site) testFleetKey(t *testing.T, till *nsnode.Node) {
	waitStatus(t, till, "Ready", tillName)
	node := s.api.WaitNode(t, tillName, kube.Ready, advertises(tillAddress), kube.Labelled(map[string]string{
		"example.com/zone": "shop", "node-role.kubernetes.io/worker": "", clusterstate.PoolLabel: "tills", "imgbuild/role": "worker",
	}))
	if taint := (corev1.Taint{Key: "example.com/till", Value: "yes", Effect: corev1.TaintEffectNoSchedule}); !slices.Contains(node.Spec.Taints, taint) {
		t.Errorf("the taints are %v, without %v", node.Spec.Taints, taint)
	}
	wantAbsent(t, till, enrol.FleetKeyPath, "/etc/kubernetes/bootstrap-kubelet.conf")
	if journal := till.Run(t, "journalctl", "--unit=imgbuild-firstboot"); tokenPattern.MatchString(journal) {
		t.Error("the journal holds a token")
	}
	// A kubelet that asks for a serving certificate answers nobody until it has one.
	s.waitKubeletConfig(t, tillName, func(c kubeletConfig) bool { return c.ServerTLSBootstrap })
}

func (s *site) testSecondClaimant(t *testing.T) {
	before := s.api.WaitNode(t, tillName)
	blueprint := writeTemp(t, "second.toml", fmt.Sprintf("[network]\nnode_cidr = %q\n", nodeCIDR))
	second := nsnode.Start(t, s.lan, nsnode.Build(t, "worker", "--cluster", s.dir, "--name", tillName, "--blueprint", blueprint), nsnode.Options{})
	waitStatus(t, second, "Waiting", "the name "+tillName)
	wantAbsent(t, second, kubeletKubeconfig)

	// The operator does what the machine's console says.
	said := second.Run(t, "imgbuild-firstboot", "status")
	remedy := regexp.MustCompile(`'imgbuild (nodes approve \w+ --name) OTHER'`).FindStringSubmatch(said)
	if remedy == nil {
		t.Fatalf("there is no remedy in: %s", said)
	}
	s.runImgbuild(t, append(strings.Fields(remedy[1]), "till-8")...)
	waitStatus(t, second, "Waiting", "till-8 has no address in "+nodeCIDR)
	second.Run(t, "ip", "address", "add", addressInNodeCIDR+testnet.PrefixLength, "dev", "eth0")
	s.api.WaitNode(t, "till-8", kube.Ready, advertises(addressInNodeCIDR))
	s.waitKubeletConfig(t, "till-8", func(c kubeletConfig) bool { return c.MaxPods != goodMaxPods })
	if after := s.api.WaitNode(t, tillName); after.Status.NodeInfo.BootID != before.Status.NodeInfo.BootID {
		t.Error("the second machine has reported as the first")
	}
}

func (s *site) testLostCertificate(t *testing.T, till *nsnode.Node) {
	const deviceKey = "/var/lib/imgbuild/device.key"
	before, key := s.api.WaitNode(t, tillName), till.ReadFile(t, deviceKey)
	till.PowerCut(t)
	must(t, os.RemoveAll(till.Disk("/var/lib/kubelet/pki")))
	till.PowerOn(t)
	waitStatus(t, till, "Ready", tillName)
	after := s.api.WaitNode(t, tillName, kube.RebootedSince(before), kube.Ready)
	if after.UID != before.UID || !bytes.Equal(till.ReadFile(t, deviceKey), key) {
		t.Error("the Node or the device key was made anew")
	}
	if starts := strings.Count(till.Run(t, "journalctl", "--boot", "--unit=kubelet"), "Started kubelet.service"); starts != 1 {
		t.Errorf("the join took %d starts of the kubelet", starts)
	}
}

// advertises holds for a node with this address and no other.
func advertises(address string) kube.Check {
	return func(node corev1.Node) error {
		own := slices.DeleteFunc(node.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Type == corev1.NodeHostName })
		if len(own) != 1 || own[0].Address != address {
			return fmt.Errorf("its addresses are %v, and not %s", own, address)
		}
		return nil
	}
}
