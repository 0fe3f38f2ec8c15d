package inventory

import (
	"reflect"
	"strings"
	"testing"

	"imgbuild/pkg/nodeconfig"
)

func TestSetupReadsAlikeFromCSVAndTOML(t *testing.T) {
	want := []Setup{
		{Network: nodeconfig.Network{Address: "10.0.0.5/24", Gateway: "10.0.0.1", DNS: []string{"10.0.0.2", "10.0.0.3"},
			VLAN: 20, Bond: []string{"all"}, BondMode: "802.3ad"},
			InstallTo: "bus=nvme,size>100G", Butane: []string{"butane/a b.bu", "c.bu"}},
		{Diskless: true},
	}
	for name, text := range map[string]string{
		"inventory.csv": "Name,IP,Default Gateway,DNS Servers,VLAN ID,Bond,Bond mode,Install to,Butane,Plan,DNS name\n" +
			`a,10.0.0.5/24,10.0.0.1,10.0.0.2; 10.0.0.3,20,all,LACP,"bus=nvme, size > 100G",butane\a b.bu; c.bu,x,y` + "\nb,10.0.0.6/24,,,,,,None,,,\n",
		"inventory.toml": "[[machine]]\nname='a'\naddress='10.0.0.5/24'\ngateway='10.0.0.1'\ndns=['10.0.0.2','10.0.0.3']\nvlan=20\nbond=['all']\nbond_mode='802.3ad'\n" +
			"install_to='bus=nvme,size>100G'\nbutane=['butane/a b.bu','c.bu']\n[[machine]]\nname='b'\naddress='10.0.0.6/24'\ninstall_to='none'\n",
	} {
		file, err := Parse(name, []byte(text))
		if err != nil || !reflect.DeepEqual(file.setups, want) {
			t.Fatalf("%s: %+v, %v", name, file.setups, err)
		}
		if got := file.Machines()[1].OwnNetwork(); got.Address != "10.0.0.6/24" || !got.KeepDHCP {
			t.Errorf("%s: an address alone gives %+v", name, got)
		}
	}
}

func TestBadSetupIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"name,gateway\na,10.0.0.1":                  ":2: gateway: a gateway belongs to a static address",
		"name,address,gateway\na,10.0.0.5,10.0.0.1": "needs its prefix length",
		"name,bond\na,all.":                         `bond: "all." is not the name of a network interface`,
		"name,vlan\na,office":                       "not the ID of a VLAN",
		"name,install_to\na,/dev/sda":               "may be another disk",
		"name,role,install_to\na,controlplane,none": "would lose its cluster",
		"name,butane\na,../a.bu":                    "not a file in the cluster directory",
		"name,instal_to\na,any":                     "did you mean install_to",
	} {
		if _, err := Parse("inventory.csv", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", text, err)
		}
	}
}
