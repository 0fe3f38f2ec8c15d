package cluster

import (
	"errors"
	"strings"
	"testing"

	"imgbuild/internal/problem"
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
		{`"cluster.local"`, "'cluster.local'\n\n[netwrok]\nmtu = 1400", "f:8: netwrok: unknown key: did you mean network?"},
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
