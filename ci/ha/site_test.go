//go:build integration

package ha

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/api/memberapi"
)

const (
	timeout = 4 * time.Minute
	// endpoint and the control planes' addresses are outside the range that DHCP leases.
	endpoint   = "192.168.77.10"
	configMaps = "/api/v1/namespaces/default/configmaps"
	header     = "name,role,serial,address\n"
)

var three = []string{"cp1", "cp2", "cp3"}

func addressOf(name string) string { return "192.168.77.1" + strings.TrimPrefix(name, "cp") }
func serialOf(name string) string  { return "SN-" + name }

// rows lists control planes by their serial numbers.
func rows(names ...string) string {
	var text string
	for _, name := range names {
		text += fmt.Sprintf("%s,controlplane,%s,%s/24\n", name, serialOf(name), addressOf(name))
	}
	return text
}

// site is a LAN and a cluster directory. Its machines last as long as the test that made it.
type site struct {
	owner *testing.T
	lan   *testnet.Net
	dir   string
	api   *kube.Client
	image nsnode.Image
	nodes map[string]*nsnode.Node
	// off names the machines that have no power.
	off map[string]bool
}

func newSite(t *testing.T, endpoint, inventory string) *site {
	s := &site{owner: t, lan: testnet.New(t), dir: need.Cluster(t, endpoint), nodes: map[string]*nsnode.Node{}, off: map[string]bool{}}
	s.lan.StartDHCP(t, testnet.DHCP{})
	s.write(t, "inventory.csv", header+inventory)
	s.api = kube.Open(t, s.lan, s.dir)
	return s
}

// chapter runs a subtest that the later ones build on.
func (s *site) chapter(name string, test func(*testing.T)) {
	if !s.owner.Run(name, test) {
		s.owner.FailNow()
	}
}

func (s *site) write(t *testing.T, file, text string) {
	t.Helper()
	must(t, os.WriteFile(filepath.Join(s.dir, file), []byte(text), 0o644))
}

func (s *site) start(name string, image nsnode.Image) {
	s.nodes[name] = nsnode.Start(s.owner, s.lan, image, nsnode.Options{Serial: serialOf(name)})
}

func (s *site) powerCut(name string) {
	s.nodes[name].PowerCut(s.owner)
	s.off[name] = true
}

func (s *site) powerOn(name string) {
	s.nodes[name].PowerOn(s.owner)
	s.off[name] = false
}

func (s *site) reimage(name string, image nsnode.Image) {
	s.nodes[name].Reimage(s.owner, image)
	s.powerOn(name)
}

// try runs imgbuild on the LAN, and returns all that it printed.
func (s *site) try(t *testing.T, args ...string) (string, error) {
	output, err := s.lan.Command(t.Context(), need.Imgbuild(t), append(args, "--cluster", s.dir)...).CombinedOutput()
	return string(output), err
}

// run is try for a command that must succeed. It returns the standard output.
func (s *site) run(t *testing.T, args ...string) string {
	t.Helper()
	return need.Output(t, s.lan.Command(t.Context(), need.Imgbuild(t), append(args, "--cluster", s.dir)...))
}

// waitSays waits for a phrase in a machine's status line or notices.
func (s *site) waitSays(t *testing.T, name, phrase string) {
	t.Helper()
	need.Eventually(t, timeout, fmt.Sprintf("%s to say %q", name, phrase), func() error {
		text, err := os.ReadFile(s.nodes[name].Path("/run/imgbuild/status.json"))
		if err == nil && !strings.Contains(string(text), phrase) {
			err = errors.New(string(text))
		}
		return err
	})
}

// waitMembers waits until just these are etcd's voters, and each serves with the others.
func (s *site) waitMembers(t *testing.T, names ...string) {
	t.Helper()
	for _, name := range names {
		s.waitSays(t, name, `"state": "Ready"`)
	}
	need.Eventually(t, timeout, fmt.Sprint("the members ", names), func() error {
		var status struct{ ControlPlanes []memberapi.Status }
		output := s.run(t, "cluster", "status", "--json")
		must(t, json.Unmarshal([]byte(output), &status))
		var serving []string
		for _, c := range status.ControlPlanes {
			var voters []string
			for _, member := range c.Etcd {
				if !member.Learner {
					voters = append(voters, member.Name)
				}
			}
			slices.Sort(voters)
			if c.Serving && c.Message == "" && slices.Equal(voters, names) {
				serving = append(serving, c.Name)
			}
		}
		slices.Sort(serving)
		if !slices.Equal(serving, names) {
			time.Sleep(time.Second) // The command is not cheap.
			return fmt.Errorf("%+v", status.ControlPlanes)
		}
		return nil
	})
}

func (s *site) has(t *testing.T, name, address string) bool {
	var held []netlink.Addr
	must(t, s.nodes[name].Network().Do(func() (err error) {
		held, err = netlink.AddrList(nil, netlink.FAMILY_V4)
		if errors.Is(err, netlink.ErrDumpInterrupted) {
			return nil
		}
		return err
	}))
	return slices.ContainsFunc(held, func(a netlink.Addr) bool { return a.IP.String() == address })
}

// waitHolder returns the one control plane with the endpoint, once that is not except.
func (s *site) waitHolder(t *testing.T, except string) string {
	t.Helper()
	var holders []string
	need.Eventually(t, timeout, "one holder of the endpoint", func() error {
		holders = slices.DeleteFunc(slices.Clone(three), func(name string) bool {
			return s.nodes[name] == nil || s.off[name] || !s.has(t, name, endpoint)
		})
		if len(holders) != 1 || holders[0] == except {
			return fmt.Errorf("it is held by %v", holders)
		}
		return nil
	})
	return holders[0]
}

// apiAt is the admin at one address, in place of the endpoint.
func (s *site) apiAt(t *testing.T, from *testnet.Net, address string) *kube.Client {
	admin, err := os.ReadFile(s.api.Kubeconfig)
	must(t, err)
	before, rest, _ := strings.Cut(string(admin), "server: ")
	_, after, _ := strings.Cut(rest, "\n")
	server := netip.AddrPortFrom(netip.MustParseAddr(address), 6443)
	return kube.New(t, from, fmt.Appendf(nil, "%sserver: https://%s\n%s", before, server, after))
}

func (s *site) clusterUID(t *testing.T, api *kube.Client) string {
	t.Helper()
	var namespace corev1.Namespace
	need.Eventually(t, timeout, "the API", func() error { return api.Get("/api/v1/namespaces/kube-system", &namespace) })
	return string(namespace.UID)
}

func configMap(name string) corev1.ConfigMap {
	return corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}
}

// put makes sure of a ConfigMap.
func (s *site) put(t *testing.T, name string) {
	t.Helper()
	need.Eventually(t, timeout, "the ConfigMap "+name, func() error {
		_ = s.api.Create(configMaps, configMap(name)) // An earlier try may have made it.
		return s.api.Get(configMaps+"/"+name, &corev1.ConfigMap{})
	})
}

func waitGone(t *testing.T, api *kube.Client, path string) {
	t.Helper()
	need.Eventually(t, timeout, path+" to be absent", func() error {
		if err := api.Get(path, &struct{}{}); !errors.Is(err, kube.ErrNotFound) {
			return errors.Join(errors.New("it is not"), err)
		}
		return nil
	})
}

// count returns how many of a machine's files match a pattern.
func (s *site) count(name, pattern string) int {
	matches, _ := filepath.Glob(s.nodes[name].Path(pattern))
	return len(matches)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
