package cni

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/pkg/nodeconfig"
)

func TestProgramsFollowTheOSAndSpareAnAddOns(t *testing.T) {
	m := nodetest.NewMachine(t)
	ship := func(content string, names ...string) {
		m.Remove(nodeconfig.CNIDir)
		for _, name := range names {
			m.Write(nodeconfig.CNIDir+"/"+name, content)
		}
		nodetest.Must(t, SyncPrograms(m.Root))
	}
	expect := func(want map[string]string) {
		t.Helper()
		for name, content := range want {
			if got := m.Read(binDir + "/" + name); got != content {
				t.Errorf("%s holds %q, want %q", name, got, content)
			}
		}
	}
	ship("v1", "bridge", "portmap", "loopback", "dropped", "adopted")
	if info, err := os.Lstat(m.Path(binDir + "/bridge")); err != nil || info.Mode() != 0o755 {
		t.Fatalf("got %v, %v", info, err)
	}
	for _, name := range []string{"portmap", "calico", "adopted", "new"} {
		m.Write(binDir+"/"+name, "add-on")
	}
	m.Remove(binDir + "/loopback")
	for _, release := range []string{"v2", "v2", "v1"} {
		ship(release, "bridge", "portmap", "loopback", "new")
		expect(map[string]string{"bridge": release, "loopback": release, "dropped": "",
			"portmap": "add-on", "calico": "add-on", "adopted": "add-on", "new": "add-on"})
	}
}

func TestBridge(t *testing.T) {
	m := nodetest.NewMachine(t)
	m.Write("/etc/cni/net.d/10-addon.conflist", "{}")
	nodetest.Must(t, WriteBridge(m.Root, []string{"10.244.1.0/24", "fd00:1::/64"}))
	config := m.Read(BridgePath)
	if !json.Valid([]byte(config)) || !strings.Contains(config, `[[{"subnet":"10.244.1.0/24"}],[{"subnet":"fd00:1::/64"}]]`) {
		t.Errorf("got %s", config)
	}
	if WriteBridge(m.Root, []string{"nonsense"}) == nil || m.Read(BridgePath) != config {
		t.Error("a malformed range must be refused, and change nothing")
	}
	nodetest.Must(t, RemoveBridge(m.Root))
	if left, _ := os.ReadDir(m.Path("/etc/cni/net.d")); len(left) != 1 {
		t.Errorf("left: %v", left)
	}
}
