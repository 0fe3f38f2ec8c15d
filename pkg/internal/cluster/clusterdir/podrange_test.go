package clusterdir

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/pkg/nodeconfig"
)

func writeWorkers(t *testing.T, dir string, count int) {
	t.Helper()
	text := []byte("name\n")
	for i := range count {
		text = fmt.Appendf(text, "box%d\n", i)
	}
	if err := os.WriteFile(filepath.Join(dir, "inventory.csv"), text, 0o644); err != nil {
		t.Fatal(err)
	}
}

func TestThePodSubnetIsSizedForTheNodes(t *testing.T) {
	for _, test := range []struct {
		endpoint, given string
		nodes           int
		want            string
	}{
		{"192.0.2.10", "", 0, "10.244.0.0/16"},
		{"192.0.2.10", "", 256, "10.244.0.0/16"},
		{"192.0.2.10", "", 257, "10.244.0.0/15"},
		{"192.0.2.10", "", 10_000, "10.192.0.0/10"},
		{"10.245.0.1", "", 1000, "172.28.0.0/14"},
		{"10.200.0.1", "", 10_000, "100.64.0.0/10"},
		{"2001:db8::1", "", 1000, "fd00:10:244::/54"},
		{"192.0.2.10", "10.8.0.0/14", 1000, "10.8.0.0/14"},
		{"192.0.2.10", "10.8.0.0/16", 1000, "too small for 1000 nodes: give a /14"},
		{"192.0.2.10", "", -1, "from 1 to 16384"},
	} {
		settings, err := NewSettingsFor(t.TempDir(), nodeconfig.Cluster{Endpoint: test.endpoint, PodSubnet: test.given}, test.nodes)
		got := settings.PodSubnet
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, test.want) {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}

func TestANewClusterHoldsTheInventoryThatIsThere(t *testing.T) {
	dir := t.TempDir()
	writeWorkers(t, dir, 600)
	settings, err := NewSettingsFor(dir, nodeconfig.Cluster{Endpoint: "192.0.2.10"}, 0)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := Init(dir, settings); err != nil {
		t.Fatal(err)
	}
	if spec, _, err := Check(dir); err != nil || len(spec.Inventory) != 600 {
		t.Fatalf("%d rows, %v", len(spec.Inventory), err)
	}
	writeWorkers(t, dir, 1024)
	if _, _, err := Check(dir); err == nil || !strings.Contains(err.Error(), "--nodes 1025") {
		t.Error(err)
	}
}
