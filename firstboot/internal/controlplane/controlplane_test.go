package controlplane

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
)

func testLink(name string, defaultRoute bool, addresses ...string) link {
	l := link{Link: &netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: name}}, defaultRoute: defaultRoute}
	for _, address := range addresses {
		l.addresses = append(l.addresses, netip.MustParsePrefix(address))
	}
	return l
}

func TestChoosePlacement(t *testing.T) {
	nat := testLink("nat", true, "10.0.2.15/24")
	for name, test := range map[string]struct {
		links []link
		want  string
		sure  bool
	}{
		"already ours":            {[]link{nat, testLink("lan", false, "192.0.2.10/25")}, "lan 192.0.2.10/25", true},
		"beside a lease":          {[]link{nat, testLink("lan", false, "192.0.2.77/24")}, "lan 192.0.2.10/32", true},
		"on a link without DHCP":  {[]link{nat, testLink("lan", false)}, "lan 192.0.2.10/24", false},
		"behind a router":         {[]link{testLink("other", false, "10.1.0.5/24"), nat}, "nat 192.0.2.10/32", false},
		"with no route to it yet": {[]link{testLink("other", false, "10.1.0.5/24")}, "other 192.0.2.10/24", false},
	} {
		place, sure := choosePlacement(test.links, netip.MustParseAddr("192.0.2.10"))
		if got := place.link.Attrs().Name + " " + place.address.String(); got != test.want || sure != test.sure {
			t.Errorf("%s: got %s (sure: %t), want %s", name, got, sure, test.want)
		}
	}
}

func TestMainAddressPrefersTheDefaultRoute(t *testing.T) {
	links := []link{testLink("dark", false), testLink("storage", false, "10.1.0.5/24"), testLink("uplink", true, "192.0.2.5/24")}
	for count, want := range map[int]string{1: "invalid IP", 2: "10.1.0.5", 3: "192.0.2.5"} {
		if got := mainAddress(links[:count]); got.String() != want {
			t.Errorf("of %d links: got %s, want %s", count, got, want)
		}
	}
}

func TestStartingOverKeepsWhatCannotBeMadeAgain(t *testing.T) {
	host := machine{root: t.TempDir()}
	kept := []string{"/var/lib/etcd/member/snap/db", kubernetesDir + "/manifests/mine.yaml"}
	for _, name := range authorityFiles {
		kept = append(kept, filepath.Join(pkiDir, name))
	}
	removed := []string{recordPath, adminKubeconfig, pkiDir + "/etcd/server.key"}
	for _, path := range append(kept, removed...) {
		if err := os.MkdirAll(filepath.Dir(host.path(path)), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(host.path(path), []byte("x"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if err := host.removeDerivedFiles(); err != nil {
		t.Fatal(err)
	}
	for i, path := range append(kept, removed...) {
		if _, err := os.Stat(host.path(path)); (err == nil) != (i < len(kept)) {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func TestMissingKeysAreNotReplaced(t *testing.T) {
	if err := (machine{root: t.TempDir()}).checkAuthorities(); err == nil || !strings.Contains(err.Error(), "--cluster") {
		t.Errorf("got %v", err)
	}
}

func TestKubeadmCause(t *testing.T) {
	stderr := "W0101 00:00:00.0 1 common.go:198] a warning\nerror: error execution phase certs/ca:\n  no space left\n" +
		"To see the stack trace of this error execute with --v=5 or higher\n"
	if got := kubeadmCause(stderr); got != "error execution phase certs/ca: no space left" {
		t.Errorf("got %q", got)
	}
}
