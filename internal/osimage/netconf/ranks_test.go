package netconf

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/internal/osimage/distro"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/testutil/testneed"
	"imgbuild/pkg/nodeconfig"
)

func TestEachCardGetsItsMetricAndTheDropInsOfItsFile(t *testing.T) {
	root := t.TempDir()
	const original = "/usr/lib/systemd/network/80-imgbuild-dhcp.network"
	for _, path := range []string{original, dhcpFile + ".d/mtu.conf"} {
		_, err := fileio.Keep(filepath.Join(root, path), nil, 0o644)
		testneed.Must(t, err)
	}
	testneed.Must(t, rankCards(root, root, []string{"eno1", "eno2"}))
	second := filepath.Join(root, runDir, "80-imgbuild-dhcp-card1.network")
	for link, want := range map[string]string{second: original, second + ".d/mtu.conf": dhcpFile + ".d/mtu.conf"} {
		if target, _ := os.Readlink(link); target != want {
			t.Errorf("%s leads to %q, want %s", link, target, want)
		}
	}
	if text := fileio.Text(second + ".d/00-imgbuild-rank.conf"); !strings.Contains(text, "INTERFACE=eno2\n[DHCPv4]\nRouteMetric=1001") {
		t.Error(text)
	}

	// Name servers alone make a file for every card, and an address ends that.
	for address, wantRanks := range map[string]bool{"": true, "192.0.2.2/24": false} {
		_, err := Write(root, distro.Facts{}, nodeconfig.Network{DNS: []string{"192.0.2.3"}, Address: address}, func() string { return firstMAC })
		testneed.Must(t, errors.Join(err, rankCards(root, root, []string{"eno1", "eno2"})))
		if fileio.Exists(root, runDir, "10-imgbuild-static-card1.network.d") != wantRanks {
			t.Errorf("with the address %q, ranks are not %t", address, wantRanks)
		}
	}
}
