package cni

import (
	"os"
	"testing"

	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/internal/testutil/testneed"
	"imgbuild/pkg/nodeconfig"
)

func TestProgramsFollowTheOSAndSpareAnAddOns(t *testing.T) {
	m := nodetest.NewMachine(t)
	ship := func(content string, names ...string) {
		m.Remove(nodeconfig.CNIDir)
		for _, name := range names {
			m.Write(nodeconfig.CNIDir+"/"+name, content)
		}
		testneed.Must(t, SyncPrograms(m.Root))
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
