package clusterdir

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

const goodSettings = `version = 1
name = "lab"
endpoint = "192.0.2.10:6443"
pod_subnet = "10.244.0.0/16"
service_subnet = "10.96.0.0/12"
dns_domain = "cluster.local"
`

func TestMistakesHaveAPlaceAndARemedy(t *testing.T) {
	for _, test := range []struct{ from, to, want string }{
		{"version = 1", "version = 2\nnew = true", "f:1: version: the file has format version 2"},
		{"version = 1", `version = "1"`, "f:1: version: this must be a whole number"},
		{"version = 1", "", "f: version: the key is missing"},
		{`"lab"`, `"My Lab"`, "f:2: name: "},
		{`"lab"`, `["lab"]`, "f:2: name: this must be text"},
		{`"lab"`, `lab`, "f:2: "},
		{`"lab"`, "\"lab\"\nname = \"two\"", "f:3: "},
		{":6443", ":99999", `f:3: endpoint: "99999" is not a port`},
		{"pod_subnet", "podSubnet", "f:4: podSubnet: unknown key: did you mean pod_subnet?"},
		{"10.244.0.0/16", "10.244.0.1/16", "f:4: pod_subnet: 10.244.0.1/16 is not the start of a subnet: write 10.244.0.0/16"},
		{"10.244.0.0/16", "10.244.0.0/25", "f:4: pod_subnet: Kubernetes cannot use a /25"},
		{"10.244.0.0/16", "192.0.0.0/16", "f:4: pod_subnet: 192.0.0.0/16 contains the endpoint"},
		{"10.244.0.0/16", "fd00::/56", "f:4: pod_subnet: fd00::/56 and the endpoint 192.0.2.10 mix"},
		{"10.244.0.0/16", "10.100.0.0/16", "f:5: service_subnet: 10.96.0.0/12 overlaps the pod subnet"},
		{`"cluster.local"`, `""`, "f:6: dns_domain: "},
		{`"cluster.local"`, "'cluster.local'\n\n[networks]\nmtu = 1400", "f:8: networks: unknown key: did you mean network?"},
	} {
		_, err := parseSettings("f", []byte(strings.Replace(goodSettings, test.from, test.to, 1)))
		wantError(t, err, test.want)
		var problems problem.List
		problems.Add(err)
		for _, p := range problems {
			if p.Remedy == "" {
				t.Errorf("%v has no remedy", p)
			}
		}
	}
}

func TestAllMistakesComeAtOnce(t *testing.T) {
	text := strings.NewReplacer(`"lab"`, "7", "192.0.2.10", "192.0.2.300", "/12", "").Replace(goodSettings) + "colour = 1\n"
	var problems problem.List
	if _, err := parseSettings("f", []byte(text)); !errors.As(err, &problems) || len(problems) != 4 {
		t.Errorf("got %v, want four problems", err)
	}
}

func TestEndpoints(t *testing.T) {
	for text, want := range map[string]string{
		"192.0.2.10":                    "192.0.2.10:6443",
		"https://API.example.com.:443/": "api.example.com:443",
		"2001:db8::10":                  "[2001:db8::10]:6443",
		"[2001:db8::10]":                "[2001:db8::10]:6443",
		"[2001:db8::10]:7443":           "[2001:db8::10]:7443",
		"127.0.0.1:16443":               "127.0.0.1:16443",
	} {
		if got, err := parseEndpoint(text); got != want {
			t.Errorf("%q gives %q, %v", text, got, err)
		}
	}
	for _, text := range []string{"", ":6443", "host:", "host:0", "host:2379", "0.0.0.0", "224.0.0.1", "fe80::1%eth0",
		"192.0.2", "192.0.2.10/24", "http://host", "host/path", "a b", "a\"\nb", "user@host"} {
		if got, err := parseEndpoint(text); err == nil {
			t.Errorf("%q is accepted as %q", text, got)
		}
	}
}

func TestDefaultSubnetsAvoidTheEndpoint(t *testing.T) {
	for _, endpoint := range []string{"10.244.3.4", "10.100.0.1", "172.28.0.1", "2001:db8::10", "api.example.com"} {
		if _, err := NewSettings("/", nodeconfig.Cluster{Endpoint: endpoint}); err != nil {
			t.Errorf("%s: %v", endpoint, err)
		}
	}
}

func TestWhatWouldBreakTheClusterIsRefused(t *testing.T) {
	const mount = "[[api_server.mounts]]\n"
	// The mistake is on the last line of each text.
	for text, want := range map[string]string{
		"api_server.sans = ['https://a.test']":                                  "neither an IP address nor a DNS name",
		"api_server.sans = ['192.0.2.300']":                                     "neither an IP address nor a DNS name",
		"api_server.args.advertise-address = '192.0.2.1'":                       "this cannot be set",
		"api_server.args.--etcd_servers = 'a'":                                  "imgbuild runs etcd",
		"api_server.args.authorization-mode = 'RBAC'":                           "Node and RBAC",
		"api_server.args.disable-admission-plugins = 'A,NodeRestriction'":       "any label",
		"api_server.args.enable-admission-plugins = 'AlwaysPullImages'":         "add-ons",
		"api_server.args.'v=1' = ''":                                            "not the name of a flag",
		"api_server.args.a = ['b']":                                             "one value",
		"api_server.args.a = \"b\\nc\"":                                         "line break",
		"api_server.args = { a-b = 1, a_b = 2 }":                                "given twice",
		"controller_manager.args.cluster-cidr = '10.0.0.0/8'":                   "change pod_subnet",
		"controller_manager.args.cluster-signing-kubelet-client-key-file = 'a'": "keys of the cluster directory",
		"[[api_server.mounts]]":                                                 "host_path is missing",
		mount + "host_path = 'a/b'":                                             "not an absolute path",
		mount + "host_path = '/etc/kubernetes/'":                                "would hide /etc/kubernetes/pki",
		mount + "host_path = '/usr/share/a'\nwritable = true":                   "read-only",
		mount + "host_path = '/a'\n" + mount + "host_path = '/a/'":              "also on line 8",
		"network.plugin = 'cilium'":                                             `write "none"`,
		"network.mtu = 100":                                                     "from 576 to 65535",
		"[network]\nplugin = 'none'\nmtu = 1400":                                "your plugin's to set",
		"[network]\nschedulable = true":                                         "move it to the top level",
		"inventory_only = true":                                                 "move it under [enrolment]",
		"[enrollment]":                                                          "did you mean enrolment?",
	} {
		_, err := parseSettings("f", []byte(goodSettings+text))
		var problems problem.List
		problems.Add(err)
		if len(problems) != 1 || problems[0].Line != 1+strings.Count(goodSettings+text, "\n") || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestSettingsAreNormalised(t *testing.T) {
	got, err := parseSettings("f", []byte(goodSettings+`network = { plugin = "none", kube_proxy = false }
[api_server]
sans = ["API.example.com.", "api.example.com", "*.example.com", "2001:DB8::0:1"]
args = { --event_ttl = "2h", v = 2, profiling = false, enable-admission-plugins = "PodNodeSelector" }`))
	must(t, err)
	args := map[string]string{"event-ttl": "2h", "v": "2", "profiling": "false", "enable-admission-plugins": "NodeRestriction,PodNodeSelector"}
	if spec := got.spec; !maps.Equal(spec.APIServer.Args, args) || !spec.Network.NoPlugin || !spec.Network.NoKubeProxy ||
		!slices.Equal(spec.SANs, []string{"api.example.com", "*.example.com", "2001:db8::1"}) {
		t.Errorf("got %+v", spec)
	}
}
