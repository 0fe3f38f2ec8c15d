package nodeconfig_test

import (
	"reflect"
	"strings"
	"testing"

	"imgbuild/pkg/nodeconfig"
)

// Nodes keep this form for life, and a later release may have added to it.
const storedConfig = `{"version": 1, "name": "a", "labels": {"k": "v"}, "taints": [{"key": "k", "value": "v", "effect": "NoSchedule"}],
	"join": {"url": "https://u", "endpoint": "e:1", "caPins": ["p"]},
	"network": {"address": "192.0.2.2/24", "gateway": "192.0.2.1", "dns": ["192.0.2.3"], "interface": "eth0"},
	"cluster": {"name": "c", "endpoint": "e:1", "podSubnet": "p", "serviceSubnet": "s", "dnsDomain": "d"},
	"fromALaterRelease": {"x": 1}}`

func TestStoredConfigOpensWhole(t *testing.T) {
	got, err := nodeconfig.ParseConfig([]byte(storedConfig))
	want := nodeconfig.Config{
		Version: 1, Name: "a", Labels: map[string]string{"k": "v"}, Taints: []nodeconfig.Taint{{Key: "k", Value: "v", Effect: "NoSchedule"}},
		Join:    nodeconfig.Join{URL: "https://u", Endpoint: "e:1", CAPins: []string{"p"}},
		Network: nodeconfig.Network{Address: "192.0.2.2/24", Gateway: "192.0.2.1", DNS: []string{"192.0.2.3"}, Interface: "eth0"},
		Cluster: &nodeconfig.Cluster{Name: "c", Endpoint: "e:1", PodSubnet: "p", ServiceSubnet: "s", DNSDomain: "d"},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestOtherVersionsAreRefused(t *testing.T) {
	for _, text := range []string{`{}`, `{"version": 2}`} {
		_, configErr := nodeconfig.ParseConfig([]byte(text))
		_, imageErr := nodeconfig.ParseImage([]byte(text))
		for _, err := range []error{configErr, imageErr} {
			if err == nil || !strings.Contains(err.Error(), "format version") {
				t.Errorf("%s: got %v", text, err)
			}
		}
	}
}
