package agent

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"
	"k8s.io/client-go/tools/clientcmd"

	"imgbuild/firstboot/internal/diagnose/netcheck"
	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/nodesync/cni"
	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/testutil/testneed"
	"imgbuild/pkg/nodeconfig"
)

const (
	token        = nodetest.Token
	uuidA, uuidB = "4c4c4544-0042-3510-8052-b4c04f4e4d32", "9a1f03c2-77be-4d0e-a1c4-5be0d6a31f77"
	addOnConfig  = "/etc/cni/net.d/10-addon.conflist"
	pauseDigest  = "sha256:1"
	bootIDPath   = "/proc/sys/kernel/random/boot_id"
)

type files = map[string]string

// testNode is a machine with a systemd and a kubelet that are played by the test. The
// kubelet acts on the files that the agent wrote, each time that the test looks.
type testNode struct {
	*nodetest.Machine
	t        *testing.T
	clusters []*nodetest.Cluster
	powerOff func()
	// unapproved clusters leave certificate requests pending.
	unapproved []*nodetest.Cluster

	mutex              sync.Mutex
	log                strings.Builder
	hostname, guestURL string
	running            bool
	starts, reboots    int
	ensured            int
	// registeredAt is the start of the kubelet that has registered.
	registeredAt int
	// exits counts those of the kubelet since it was last started.
	exits uint32
	// storeUpdates and containerdRestarts count changes to the trust store.
	storeUpdates, containerdRestarts int
	// signals are those that its one container has got.
	signals []string
	// rowAnnotations are what the controller puts on the Node.
	rowAnnotations map[string]string
	importFailure  error
	addresses      []netip.Addr
	takenAddress   netip.Addr
	// walk is what the way to the API server is like, and ahead how wrong the clock is.
	walk    netcheck.Result
	ahead   time.Duration
	fromNTP bool
	// mtuLimit is what the agent keeps packets to the API server to, or 0.
	mtuLimit int
	// imports counts those of container images, and feedings those of the watchdog.
	imports, feedings int
	// journal is what journalctl prints. stuck has every call of systemd's hang.
	journal string
	stuck   bool
}

func newNode(t *testing.T, clusters ...*nodetest.Cluster) *testNode {
	n := &testNode{Machine: nodetest.NewMachine(t), t: t, clusters: clusters, powerOff: func() {}}
	n.setRole(nodeconfig.Worker)
	n.Write(nodeconfig.CNIDir+"/bridge", "program")
	n.SetDMI("product_uuid", uuidA)
	n.SetDMI("sys_vendor", "Dell Inc.")
	n.serveHealth()
	t.Cleanup(func() {
		n.powerOff()
		if t.Failed() {
			t.Log("\n" + n.said())
		}
	})
	return n
}

// imgbuildCluster returns a cluster that asks for the bridge network.
func imgbuildCluster(t *testing.T) *nodetest.Cluster {
	cluster := nodetest.NewCluster(t)
	cluster.With(func(d *nodetest.Data) {
		d.ConfigMaps["kube-public/imgbuild"] = map[string]string{"version": "1", "network": "bridge"}
	})
	return cluster
}

func (n *testNode) setRole(role nodeconfig.Role) {
	n.Write(nodeconfig.ImagePath, fmt.Sprintf(`{"version":1,"role":%q,"release":"1.2.0+site","created":"2020-01-01T00:00:00Z",
		"containers":[{"name":"pause","digest":%q,"file":"pause.tar"}]}`, role, pauseDigest))
}

func (n *testNode) configure(fields string, args ...any) {
	n.Write(nodeconfig.ConfigPath, `{"version":1,`+fmt.Sprintf(fields, args...)+"}")
}

// boot cuts the power, if it is on, and starts again.
func (n *testNode) boot() {
	n.powerOff()
	n.locked(func() { n.running, n.starts, n.registeredAt, n.addresses = false, 0, 0, nil; n.log.Reset() })
	n.Remove(status.Path)
	n.Write(bootIDPath, rand.Text())
	n.startAgent()
}

func (n *testNode) startAgent() {
	ctx, cancel := context.WithCancel(nodetest.Context(n.t))
	a := newAgent(n.Root, n, logTo{n})
	var running sync.WaitGroup
	running.Go(func() { a.run(ctx) })
	n.powerOff = func() { cancel(); running.Wait() }
}

func (n *testNode) locked(do func()) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	do()
}

type logTo struct{ *testNode }

func (l logTo) Write(line []byte) (count int, err error) {
	l.locked(func() { count, err = l.log.Write(line) })
	return count, err
}

func (n *testNode) said() (log string) {
	n.locked(func() { log = n.log.String() })
	return log
}

// until lets the kubelet work until a condition holds.
func (n *testNode) until(what string, holds func() bool) {
	n.t.Helper()
	nodetest.Eventually(n.t, what, func() bool {
		n.locked(n.playKubelet)
		return holds()
	})
}

func (n *testNode) await(text string) {
	n.t.Helper()
	n.until(text, func() bool { return strings.Contains(n.said(), text) })
}

// awaitReady returns the node's name.
func (n *testNode) awaitReady() string {
	n.t.Helper()
	n.await("imgbuild: Ready: ")
	return regexp.MustCompile(`imgbuild: Ready: (\S+)`).FindStringSubmatch(n.said())[1]
}

// kubeletConfig is what the tests read of the kubelet's config.
type kubeletConfig struct {
	kubelet.DNS        `yaml:",inline"`
	ServerTLSBootstrap bool               `yaml:"serverTLSBootstrap"`
	CgroupDriver       string             `yaml:"cgroupDriver"`
	Taints             []nodeconfig.Taint `yaml:"registerWithTaints"`
}

func (n *testNode) kubeletConfig() (config kubeletConfig) {
	testneed.Must(n.t, yaml.Unmarshal([]byte(n.Read(kubelet.ConfigPath)), &config))
	return config
}

func (n *testNode) flag(name string) string {
	return regexp.MustCompile(`--` + name + `=([^ "]*)`).FindStringSubmatch(n.Read(kubelet.FlagsPath))[1]
}

func (n *testNode) playKubelet() {
	if !n.running || n.crashes() {
		return
	}
	if !n.Has(kubelet.KubeconfigPath) {
		n.Write(kubelet.KubeconfigPath, n.Read(kubelet.BootstrapPath))
	}
	config, err := clientcmd.LoadFromFile(n.Path(kubelet.KubeconfigPath))
	testneed.Must(n.t, err)
	server := config.Clusters[config.Contexts[config.CurrentContext].Cluster].Server
	cluster := n.clusters[slices.IndexFunc(n.clusters, func(c *nodetest.Cluster) bool { return c.URL == server })]
	name := n.flag("hostname-override")
	cluster.With(func(d *nodetest.Data) {
		valid := slices.ContainsFunc(d.Tokens, func(t string) bool { return strings.Contains(n.Read(kubelet.BootstrapPath), t) })
		if !n.Has(kubelet.CurrentCertPath) && valid && !slices.Contains(n.unapproved, cluster) {
			n.Write(kubelet.CurrentCertPath, cluster.Issue("system:node:"+name))
		}
		if n.Has(kubelet.CurrentCertPath) && !d.Down {
			n.reportNode(d, name)
		}
	})
}

func (n *testNode) reportNode(d *nodetest.Data, name string) {
	node := d.Nodes[name]
	if node == nil && (n.registeredAt == n.starts || d.Controller != nil && d.Controller.NodesRevoked) {
		return // A kubelet registers once in its life.
	}
	n.registeredAt = n.starts
	if node == nil {
		node = &kubeapi.Node{}
		node.Spec.Taints = n.kubeletConfig().Taints
		node.Metadata.Labels, node.Metadata.Annotations = map[string]string{}, map[string]string{}
		for pair := range strings.SplitSeq(n.flag("node-labels"), ",") {
			key, value, _ := strings.Cut(pair, "=")
			node.Metadata.Labels[key] = value
		}
		node.Spec.PodCIDRs = []string{fmt.Sprintf("10.244.%d.0/24", len(d.Nodes))}
		d.Nodes[name] = node
	}
	if d.Controller != nil {
		node.Metadata.Annotations[clusterstate.SettingsAnnotation] = fmt.Sprint(d.Controller.Revision)
		maps.Copy(node.Metadata.Annotations, n.rowAnnotations)
	}
	node.Status.NodeInfo.BootID, node.Status.NodeInfo.MachineID = n.Read(bootIDPath), n.Read("/etc/machine-id")
	node.Status.Conditions = []kubeapi.Condition{{Type: "Ready", Status: "False", Message: "NetworkReady=false reason:NetworkPluginNotReady"}}
	if n.Has(cni.BridgePath) || n.Has(addOnConfig) {
		node.Status.Conditions[0] = kubeapi.Condition{Type: "Ready", Status: "True"}
	}
}
