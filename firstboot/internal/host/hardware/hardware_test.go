package hardware

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/internal/kube/label"
)

const uuidA, uuidB = "4c4c4544-0042-3510-8052-b4c04f4e4d32", "9a1f03c2-77be-4d0e-a1c4-5be0d6a31f77"

func TestPlaceholdersGiveWayToABuiltInMAC(t *testing.T) {
	for uuid, serial := range map[string]string{
		"00000000-0000-0000-0000-000000000000": "To Be Filled By O.E.M.",
		"FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF": "Default string",
		"03000200-0400-0500-0006-000700080009": "0000000",
		"00020003-0004-0005-0006-000700080009": "0123456789",
		"Not Settable":                         " ",
	} {
		m := nodetest.NewMachine(t)
		m.SetDMI("product_uuid", uuid)
		m.SetDMI("product_serial", serial)
		m.AddNIC("dongle", "usb", "00:00:5e:00:53:01")
		m.AddNIC("eno1", "pci", "00:00:5e:00:53:09")
		m.AddNIC("random", "pci", "00:00:5e:00:53:02")
		m.Write("sys/class/net/random/addr_assign_type", "1")
		m.AddNIC("cni0", "pci", "00:00:5e:00:53:03")
		m.Remove("sys/class/net/cni0/device")
		id := ReadID(m.Root)
		if id.UUID != "" || id.Serial != "" || id.Key() != "00:00:5e:00:53:09" || len(id.MACs) != 2 {
			t.Errorf("%s, %q: got %+v", uuid, serial, id)
		}
	}
}

func TestBondedInterfaceKeepsItsOwnAddress(t *testing.T) {
	m := nodetest.NewMachine(t)
	m.AddNIC("eno1", "pci", "02:00:00:00:00:01")
	m.Write("sys/class/net/eno1/addr_assign_type", "3")
	m.Write("sys/class/net/eno1/bonding_slave/perm_hwaddr", "00:00:5e:00:53:09")
	if got := ReadID(m.Root).MACs; !slices.Equal(got, []string{"00:00:5e:00:53:09"}) {
		t.Errorf("got %v", got)
	}
}

func TestSameMachine(t *testing.T) {
	macs := func(m ...string) []string { return m }
	for name, test := range map[string]struct {
		before, after ID
		same          bool
	}{
		"first boot":                  {ID{}, ID{UUID: uuidA}, true},
		"added NIC":                   {ID{MACs: macs("b")}, ID{MACs: macs("a", "b")}, true},
		"replaced NIC":                {ID{UUID: uuidA, MACs: macs("a")}, ID{UUID: uuidA, MACs: macs("b")}, true},
		"replaced NIC, only a serial": {ID{Serial: "s", MACs: macs("a")}, ID{Serial: "s", MACs: macs("b")}, true},
		"no NIC found":                {ID{MACs: macs("a")}, ID{}, true},
		"firmware swaps byte order":   {ID{UUID: uuidA}, ID{UUID: "44454c4c-4200-1035-8052-b4c04f4e4d32"}, true},
		"serial was corrected":        {ID{Serial: "s", MACs: macs("a")}, ID{Serial: "t", MACs: macs("a")}, true},
		"other UUID, same MAC":        {ID{UUID: uuidA, MACs: macs("a")}, ID{UUID: uuidB, MACs: macs("a")}, false},
		"repeated UUID":               {ID{UUID: uuidA, Serial: "s", MACs: macs("a")}, ID{UUID: uuidA, Serial: "t", MACs: macs("b")}, false},
		"only MACs, all different":    {ID{MACs: macs("a")}, ID{MACs: macs("b", "c")}, false},
	} {
		if test.before.SameMachine(test.after) != test.same || test.after.SameMachine(test.before) != test.same {
			t.Errorf("%s: want %t", name, test.same)
		}
	}
}

func TestLabels(t *testing.T) {
	m := nodetest.NewMachine(t)
	m.SetDMI("sys_vendor", "VMware, Inc.")
	m.SetDMI("product_name", "Default string")
	m.SetDMI("board_name", "440BX (rev. 2)")
	const cpu = "processor\t: 0\nmodel name\t: Intel(R) Xeon(R) CPU E5-2680 v4 @ 2.40GHz\nflags\t\t: fpu hypervisor\n\n"
	m.Write("proc/cpuinfo", cpu+cpu)
	m.Write("proc/meminfo", "MemTotal:        8123456 kB\nMemFree: 1 kB\n")
	m.Plug("sda", "pci", map[string]nodetest.Volume{"sda1": {}})
	m.Plug("nvme0n1", "pci", nil)
	m.Plug("sr0", "pci", nil)
	m.PlugStick("sdb", nil)
	for slot, device := range map[string][2]string{"a": {"0x030000", "0x8086"}, "b": {"0x030200", "0x10de"}, "c": {"0x060000", "0x1002"}} {
		m.Write("sys/bus/pci/devices/"+slot+"/class", device[0])
		m.Write("sys/bus/pci/devices/"+slot+"/vendor", device[1])
	}
	m.Write("sys/class/tpm/tpm0/tpm_version_major", "2\n")
	want := map[string]string{}
	for key, value := range map[string]string{"vendor": "VMware-Inc", "model": "440BX-rev.-2", "cpu": "Intel-Xeon-E5-2680-v4", "cpus": "2",
		"memory": "8Gi", "disks": "2", "virtualization": "vmware", "gpu": "nvidia", "tpm": "2.0"} {
		want[label.HardwarePrefix+key] = value
	}
	if got := Labels(m.Root); !maps.Equal(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}

func TestAnyTextBecomesAValidLabel(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	alphabet := []rune("aZ09-_. ,/\"$\n\x00é世")
	for range 2000 {
		text := make([]rune, random.IntN(150))
		for i := range text {
			text[i] = alphabet[random.IntN(len(alphabet))]
		}
		if err := label.Check("key", LabelValue(string(text))); err != nil {
			t.Fatalf("%q: %v", string(text), err)
		}
	}
}

func TestFactsLeaveOutASerialThatIsNoText(t *testing.T) {
	for serial, want := range map[string]string{"SN 77-ü": "SN 77-ü", "SN\x01": "", "\xff\xfe": "", strings.Repeat("ab", 65): ""} {
		if got := (ID{Serial: serial}).Facts().Serial; got != want {
			t.Errorf("%q: got %q", serial, got)
		}
	}
}
