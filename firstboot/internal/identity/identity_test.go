package identity

import (
	"errors"
	"os"
	"regexp"
	"testing"

	"imgbuild/firstboot/internal/host/hardware"
	"imgbuild/firstboot/internal/identity/state"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/internal/testutil/testneed"
	"imgbuild/pkg/nodeconfig"
)

var (
	original = hardware.ID{UUID: "4c4c4544-0042-3510-8052-b4c04f4e4d32"}
	another  = hardware.ID{UUID: "9a1f03c2-77be-4d0e-a1c4-5be0d6a31f77"}

	identityFiles = []string{kubelet.ManifestDir + "/etcd.yaml", kubelet.KubeconfigPath, kubelet.CurrentCertPath, HostnamePath,
		machineIDPath, "/etc/ssh/ssh_host_ed25519_key", "/etc/systemd/network/10-imgbuild-static.network"}
)

func TestChooseName(t *testing.T) {
	const derived = `^worker-[0-9a-f]{10}$`
	for _, test := range []struct{ stick, configured, hostname, want string }{
		{"stick", "configured", "file", "^stick$"},
		{"", "configured", "file", "^configured$"},
		{"", "", "\ufeff# set by hand\r\nRack1.Example.com\r\n", `^rack1\.example\.com$`},
		{"", "", "localhost.localdomain\n", derived},
		{"", "localhost", "two words", derived},
		{"", "", "", derived},
	} {
		m := nodetest.NewMachine(t)
		m.Write(HostnamePath, test.hostname)
		s := &state.State{Identity: state.Identity{Stick: state.Profile{Name: test.stick}}}
		if got := ChooseName(m.Root, s, test.configured, nodeconfig.Worker); !regexp.MustCompile(test.want).MatchString(got) {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}

func TestDerivedNameFollowsTheHardwareAlone(t *testing.T) {
	name := func(mac, machineID string) string {
		m := nodetest.NewMachine(t)
		m.SetDMI("product_uuid", "03000200-0400-0500-0006-000700080009")
		m.AddNIC("eno1", "pci", mac)
		m.Write(machineIDPath, machineID)
		return ChooseName(m.Root, &state.State{}, "", nodeconfig.Worker)
	}
	first := name("00:00:5e:00:53:01", "a")
	if first != name("00:00:5e:00:53:01", "b") || first == name("00:00:5e:00:53:02", "a") {
		t.Error("the name must change with the MAC, and not with the machine ID")
	}
}

func bootedDisk(t *testing.T) *nodetest.Machine {
	m := nodetest.NewMachine(t)
	for _, path := range identityFiles {
		m.Write(path, "original")
	}
	s := load(t, m)
	s.Name, s.NameFixed, s.Machine = "n1", true, original
	testneed.Must(t, s.Save(m.Root))
	return m
}

func load(t *testing.T, m *nodetest.Machine) *state.State {
	s, err := state.Load(m.Root)
	testneed.Must(t, err)
	return s
}

func claim(t *testing.T, m *nodetest.Machine, id hardware.ID, wantMoved bool) {
	t.Helper()
	if moved, err := Claim(m.Root, load(t, m), id); err != nil || moved != wantMoved {
		t.Fatalf("moved: %t, %v", moved, err)
	}
}

func expectFiles(t *testing.T, m *nodetest.Machine, want string) {
	t.Helper()
	for _, path := range identityFiles {
		if got := m.Read(path); got != want {
			t.Errorf("%s holds %q, want %q", path, got, want)
		}
	}
}

func TestCopiedDiskSetsItsIdentityAsideAndCanRestoreIt(t *testing.T) {
	m := bootedDisk(t)
	claim(t, m, original, false)
	if err := Restore(m.Root, load(t, m), original); !errors.Is(err, ErrNothingSetAside) {
		t.Errorf("got %v", err)
	}
	expectFiles(t, m, "original")

	claim(t, m, another, true)
	expectFiles(t, m, "")
	if !m.Has(machineIDPath) {
		t.Error("a missing machine-id would make this systemd's first boot")
	}
	s := load(t, m)
	s.Stick.Name = "n1"
	if name := ChooseName(m.Root, s, "configured", nodeconfig.Worker); name == "n1" || name == "configured" {
		t.Errorf("the copy is named %s", name)
	}

	for _, path := range identityFiles {
		m.Write(path, "successor")
	}
	claim(t, m, another, false)
	testneed.Must(t, Restore(m.Root, load(t, m), another))
	claim(t, m, another, false)
	expectFiles(t, m, "original")
	if restored := load(t, m); restored.Name != "n1" || len(restored.SetAside) != 0 {
		t.Errorf("got %+v", restored)
	}
	if m.Read(kubelet.KubeconfigPath+s.SetAside[0].Suffix+"-successor") != "successor" {
		t.Error("the identity in between was lost")
	}
}

func TestPowerCutAfterAnyRenameIsMadeGood(t *testing.T) {
	for done := range len(identityPaths) + 1 {
		m := bootedDisk(t)
		s := load(t, m)
		s.SetAside = []state.SetAside{{Identity: s.Identity, Suffix: ".aside-x", Step: state.SettingAside}}
		s.Identity, s.Machine = state.Identity{}, another
		testneed.Must(t, s.Save(m.Root))
		for _, path := range identityPaths[:done] {
			if m.Has(path) {
				testneed.Must(t, os.Rename(m.Path(path), m.Path(path+".aside-x")))
			}
		}
		// The next boot provides these.
		testneed.Must(t, os.MkdirAll(m.Path(kubelet.ManifestDir), 0o755))
		claim(t, m, another, true)
		expectFiles(t, m, "")
		testneed.Must(t, Restore(m.Root, load(t, m), another))
		expectFiles(t, m, "original")
	}
}

func TestInterfacesThatComeAndGoAreRemembered(t *testing.T) {
	m := nodetest.NewMachine(t)
	for _, macs := range [][]string{{"a"}, {"a", "b"}, {"b"}, nil, {"a"}} {
		claim(t, m, hardware.ID{MACs: macs}, false)
	}
}

func TestAResetNodeKeepsTheNameThatItHad(t *testing.T) {
	root := t.TempDir()
	if err := errors.Join(os.Mkdir(root+"/etc", 0o755), os.WriteFile(root+HostnamePath, []byte("from-its-row\n"), 0o644)); err != nil {
		t.Fatal(err)
	}
	if name := ChooseName(root, &state.State{Reset: true}, "from-the-image", nodeconfig.Worker); name != "from-its-row" {
		t.Error(name)
	}
}
