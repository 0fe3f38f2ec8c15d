package netconf

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/internal/osimage/distro"
	"imgbuild/pkg/nodeconfig"
)

const firstMAC = "52:54:00:00:00:01"

func TestFilesFollowTheSettings(t *testing.T) {
	root := t.TempDir() // One for all cases, so that each must clear the last one's files away.
	for _, c := range []struct {
		network nodeconfig.Network
		want    map[string]string
	}{
		{nodeconfig.Network{Bond: []string{"eno1", "52-54-00-AA-00-02", "eno2"}, BondMode: "LACP", VLAN: 20}, map[string]string{
			bondFile: "Mode=802.3ad", portsByNameFile: "Name=eno1\nName=eno2\n", portsByMACFile: "PermanentMACAddress=52:54:00:aa:00:02\n",
			vlanFile: "Id=20", trunkFile: "Name=uplink\n\n[Network]\nVLAN=vlan20", addressFile: "Name=vlan20\n"}},
		{nodeconfig.Network{Bond: []string{"All"}}, map[string]string{bondFile: "Mode=active-backup", portsByNameFile: matchWired, addressFile: "DHCP=yes"}},
		{nodeconfig.Network{VLAN: 7}, map[string]string{vlanFile: "Id=7", trunkFile: firstMAC, addressFile: "DHCP=yes"}},
		{nodeconfig.Network{Address: "192.0.2.2/24", Gateway: "192.0.2.1", DNS: []string{"192.0.2.3"}, Interface: "eno1"},
			map[string]string{addressFile: "Address=192.0.2.2/24\nDNS=192.0.2.3\n\n[Route]\nGateway=192.0.2.1\n"}},
		{nodeconfig.Network{Address: "192.0.2.2/24", KeepDHCP: true}, map[string]string{addressFile: "Address=192.0.2.2/24\nDHCP=yes"}},
		{nodeconfig.Network{DNS: []string{"192.0.2.3"}}, map[string]string{addressFile: "UseDNS=no"}},
		{nodeconfig.Network{Search: []string{"Corp.local.", "example.com"}},
			map[string]string{addressFile: "Domains=corp.local\nDomains=example.com\nDHCP=yes"}},
		{nodeconfig.Network{WiFiSSID: `"a"`, WiFiPassword: ` a"b#c\ d `, WiFiCountry: "uk", Address: "192.0.2.2/24"}, map[string]string{
			addressFile: matchWireless, WiFiFile: "country=GB\n\nnetwork={\n\tssid=226122\n"}},
		{nodeconfig.Network{NodeCIDR: "192.0.2.0/24"}, nil},
	} {
		for _, wantChange := range []bool{true, false} {
			if changed, err := Write(root, distro.Facts{}, c.network, func() string { return firstMAC }); err != nil || changed != wantChange {
				t.Fatalf("%+v: changed: %v, %v", c.network, changed, err)
			}
		}
		for _, path := range Paths {
			text, err := os.ReadFile(filepath.Join(root, path))
			if (err == nil) != (c.want[path] != "") || !strings.Contains(string(text), c.want[path]) {
				t.Errorf("%+v: %s lacks %q:\n%s", c.network, path, c.want[path], text)
			}
		}
	}
}

func TestBadSettingsAreNamedAndNeverWritten(t *testing.T) {
	for key, networks := range map[string][]nodeconfig.Network{
		"vlan":          {{VLAN: 4095}, {VLAN: -1}},
		"gateway":       {{Gateway: "192.0.2.1"}, {Address: "192.0.2.2/24", Gateway: "192.0.3.1"}},
		"interface":     {{Interface: "eno1"}, {Interface: "eno1", Bond: []string{"all"}}, {VLAN: 2, Interface: "a\n[Link]"}},
		"bond":          {{Bond: []string{"all", "eno1"}}, {Bond: []string{"en*"}}},
		"bond_mode":     {{BondMode: "802.3ad"}, {Bond: []string{"all"}, BondMode: "fast"}},
		"search":        {{Search: []string{"a.example b.example"}}, {Search: []string{"192.0.2.3"}}, {Search: []string{"a\nDHCP=no"}}},
		"wifi_ssid":     {{WiFiSSID: "open"}, {WiFiPassword: "long enough"}, {WiFiSSID: "a", WiFiPassword: "long enough", VLAN: 2}},
		"wifi_password": {{WiFiSSID: "a", WiFiPassword: "short"}, {WiFiSSID: "a", WiFiPassword: "long enough\"\n}"}},
		"dns":           {{DNS: []string{"192.0.2.3\nDHCP=no"}}},
	} {
		for _, network := range networks {
			if _, problems := Check(network); len(problems) != 1 || problems[0].Field != key {
				t.Errorf("%+v: %v", network, problems)
			}
			if changed, err := Write(t.TempDir(), distro.Facts{}, network, nil); changed || err == nil {
				t.Errorf("%+v is written", network)
			}
		}
	}
}

func TestKeyfilesStackAVLANOnABond(t *testing.T) {
	root, network := t.TempDir(), nodeconfig.Network{Address: "192.0.2.2/24", Gateway: "192.0.2.1",
		DNS: []string{"192.0.2.3", "2001:db8::3"}, VLAN: 20, Bond: []string{"eno1", firstMAC}}
	network.Search = []string{"corp.local"}
	if _, err := Write(root, distro.Of(distro.Fedora), network, nil); err != nil {
		t.Fatal(err)
	}
	for id, wanted := range map[string][]string{
		"imgbuild": {"type=vlan", "dns-search=corp.local;~local;~.;", "id=20\nparent=uplink",
			"method=manual\naddress1=192.0.2.2/24\ngateway=192.0.2.1\ndns=192.0.2.3;\n", "[ipv6]\nmethod=auto\ndns=2001:db8::3;"},
		"imgbuild-trunk": {"type=bond\ninterface-name=uplink", "[ipv4]\nmethod=disabled"},
		"imgbuild-port0": {"interface-name=eno1", "master=uplink"},
		"imgbuild-port1": {"mac-address=" + firstMAC, "master=uplink"},
	} {
		text, _ := os.ReadFile(root + keyfilePath(id))
		for _, want := range wanted {
			if !strings.Contains(string(text), want) {
				t.Errorf("%s lacks %q:\n%s", id, want, text)
			}
		}
	}
	if _, err := Keyfiles(nodeconfig.Network{VLAN: 20}, nil); err == nil {
		t.Error("a VLAN on no interface passes")
	}
}

func TestFileWithAddressKnowsBothKindsOfFile(t *testing.T) {
	for _, facts := range []distro.Facts{{}, {NetworkManager: true}} {
		root := t.TempDir()
		if _, err := Write(root, facts, nodeconfig.Network{Address: "192.0.2.10/24"}, func() string { return "" }); err != nil {
			t.Fatal(err)
		}
		if own, other := FileWithAddress(root, netip.MustParseAddr("192.0.2.10")), FileWithAddress(root,
			netip.MustParseAddr("192.0.2.1")); own == "" || other != "" {
			t.Errorf("%+v: its own address is in %q, and another in %q", facts, own, other)
		}
	}
}
