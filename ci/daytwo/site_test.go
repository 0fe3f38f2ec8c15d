//go:build integration && e2e

package daytwo

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/sys/netns"
	"imgbuild/internal/testutil/testneed"
)

const (
	timeout  = 4 * time.Minute
	endpoint = "192.168.77.10"
	// otherHost is the test's address in a second network on the same LAN.
	otherHost  = "192.168.78.1"
	configMaps = "/api/v1/namespaces/default/configmaps"
)

var must = testneed.Must

// site is a LAN, a cluster directory, and machines in namespaces. A name that starts with cp is a control plane's.
type site struct {
	lan      *testnet.Net
	stopDHCP func()
	dir      string
	api      *kube.Client
	nodes    map[string]*nsnode.Node
	images   map[string]nsnode.Image
	// settings is cluster.toml as 'cluster init' wrote it.
	settings string
}

func newSite(t testing.TB, inventory string, initFlags ...string) *site {
	s := &site{lan: testnet.New(t), dir: need.Cluster(t, endpoint, initFlags...), nodes: map[string]*nsnode.Node{}, images: map[string]nsnode.Image{}}
	s.stopDHCP = s.lan.StartDHCP(t, testnet.DHCP{Router: true})
	s.settings = fileio.Text(s.dir, "cluster.toml")
	s.put(t, "inventory.csv", inventory)
	s.api = kube.Open(t, s.lan, s.dir)
	return s
}

// start returns when the machines are Ready.
func (s *site) start(t testing.TB, names ...string) {
	built := map[string]nsnode.Image{}
	for _, name := range names {
		role := "worker"
		if strings.HasPrefix(name, "cp") {
			role = "controlplane"
		}
		if _, exists := built[role]; !exists {
			built[role] = nsnode.Build(t, role)
		}
		s.images[name] = built[role].Personalize(t, "--cluster", s.dir, "--name", name)
		s.nodes[name] = nsnode.Start(t, s.lan, s.images[name], nsnode.Options{})
	}
	for _, name := range names {
		s.api.WaitNode(t, name, kube.Ready, hasTakenItsOrder)
	}
}

func hasTakenItsOrder(node corev1.Node) error {
	if _, id := clusterstate.OrderIn(node.Annotations); id == "" || clusterstate.ReportIn(node.Annotations).Order != id {
		return fmt.Errorf("its annotations are %v", node.Annotations)
	}
	return nil
}

func hasAddress(prefix string) kube.Check {
	return func(node corev1.Node) error {
		if address := kubeclient.InternalIP(node); !strings.HasPrefix(address, prefix) {
			return errors.New("its address is " + address)
		}
		return nil
	}
}

func (s *site) put(t testing.TB, name, text string) {
	must(t, os.WriteFile(filepath.Join(s.dir, name), []byte(text), 0o600))
}

// configure replaces the tables that an earlier call has added to cluster.toml.
func (s *site) configure(t testing.TB, tables string) {
	s.put(t, "cluster.toml", s.settings+"\n"+tables+"\n")
}

// ip changes the test's own side of the LAN.
func (s *site) ip(t testing.TB, line string) {
	need.Output(t, s.lan.Command(t.Context(), "ip", append(strings.Fields(line), "dev", netns.BridgeName)...))
}

func (s *site) command(t testing.TB, line string) *exec.Cmd {
	return s.lan.Command(t.Context(), need.Imgbuild(t), append(strings.Fields(line), "--cluster", s.dir)...)
}

// run needs a command to succeed or fail, and to say each phrase. It returns all that it said.
func (s *site) run(t testing.TB, succeeds bool, line string, phrases ...string) string {
	t.Helper()
	said, err := s.command(t, line).CombinedOutput()
	t.Logf("imgbuild %s\n%.3000s", line, said)
	if (err == nil) != succeeds || slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(string(said), phrase) }) {
		t.Fatalf("that gives %v, want %q in it", err, phrases)
	}
	return string(said)
}

// await repeats a command until it says something that matches, and returns that.
func (s *site) await(t testing.TB, line, pattern string) (said string) {
	t.Helper()
	need.Eventually(t, timeout, pattern+" from imgbuild "+line, func() error {
		output, _ := s.command(t, line).CombinedOutput()
		if said = string(output); !regexp.MustCompile(pattern).MatchString(said) {
			time.Sleep(2 * time.Second) // The command is not cheap.
			return errors.New(said)
		}
		return nil
	})
	t.Logf("imgbuild %s\n%s", line, said)
	return said
}

func (s *site) expect(t testing.TB, name, line, phrase string) {
	t.Helper()
	s.api.Expect(t, s.nodes[name].Shell, line, phrase)
}

func (s *site) addConfigMap(t testing.TB, name string) {
	must(t, s.api.Create(configMaps, corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}))
}

// chapter runs a subtest that the later ones build on.
func chapter(t *testing.T, name string, test func(*testing.T)) {
	if !t.Run(name, test) {
		t.FailNow()
	}
}
