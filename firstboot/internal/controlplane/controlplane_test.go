package controlplane

import (
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"imgbuild/firstboot/internal/controlplane/etcd"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/sys/fileio"
	"imgbuild/pkg/nodeconfig"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func row(name, serial, address string) clusterspec.Row {
	return clusterspec.Row{Name: name, Role: nodeconfig.ControlPlane, Serial: serial, Address: netip.MustParsePrefix(address + "/24")}
}

var threeRows = []clusterspec.Row{row("cp1", "S1", "192.0.2.11"), row("cp2", "", "192.0.2.12"), row("cp3", "S3", "192.0.2.13")}

func specOf(t *testing.T, rows ...clusterspec.Row) spec {
	t.Helper()
	s, err := newSpec(clusterspec.Spec{Cluster: nodeconfig.Cluster{Endpoint: "192.0.2.10:6443", PodSubnet: "10.244.0.0/16"}, Inventory: rows})
	must(t, err)
	return s
}

func TestAMachineFindsItsRow(t *testing.T) {
	for name, test := range map[string]struct {
		name, serial   string
		heldData, live bool
		rows           []clusterspec.Row
		want           string
	}{
		"by serial":                {name: "derived", serial: "s3", rows: threeRows, want: "is cp3"},
		"by name":                  {name: "cp2", rows: threeRows, want: "is cp2"},
		"not by another's name":    {name: "cp3", serial: "S9", rows: threeRows, want: "its serial number (S9) or a MAC (02:00:00:00:00:01)"},
		"alone without a row":      {name: "derived", want: "is derived"},
		"a member keeps its name":  {name: "old", serial: "S1", heldData: true, rows: threeRows[:1], want: "is old"},
		"and must be listed by it": {name: "old", serial: "S1", heldData: true, rows: threeRows, want: "list it as old"},
		"live and alone":           {name: "derived", serial: "S1", live: true, rows: threeRows[:1], want: "is cp1"},
		"live among several":       {name: "derived", serial: "S1", live: true, rows: threeRows, want: "cannot be one of several"},
	} {
		s := &place{store: &store{}, options: Options{Name: test.name, Live: test.live,
			Hardware: clusterspec.Hardware{Serial: test.serial, MACs: []string{"02:00:00:00:00:01"}}}}
		s.name, s.record.HeldData = test.name, test.heldData
		own, err := s.rowIn(specOf(t, test.rows...))
		got := "is " + own.Name
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, test.want) {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestASpecMustListEveryVoter(t *testing.T) {
	stored := &store{root: t.TempDir()}
	s := &settings{parts: &parts{store: stored, place: &place{store: stored}}}
	s.name, s.record.HeldData, s.spec = "cp1", true, specOf(t, threeRows...)
	members := []etcd.Member{{Name: "cp1"}, {Name: "cp2"}}
	if _, err := s.checkOffer(specOf(t), members); err == nil || !strings.Contains(err.Error(), "remove-member") {
		t.Errorf("with two members: got %v", err)
	}
	if _, err := s.checkOffer(specOf(t), members[:1]); err != nil {
		t.Errorf("with one member: got %v", err)
	}
}

func TestARestoredSpecGetsTodaysControlPlanes(t *testing.T) {
	worker := func(name, serial string) clusterspec.Row {
		return clusterspec.Row{Name: name, Role: nodeconfig.Worker, Serial: serial}
	}
	now := specOf(t, threeRows...)
	old := clusterspec.Spec{Cluster: now.Cluster, Schedulable: true,
		Inventory: clusterspec.Inventory{row("gone", "S0", "192.0.2.9"), worker("w1", "W1"), worker("promoted", "s3")}}
	got := withControlPlanesOf(now, old)
	if want := append(clusterspec.Inventory{worker("w1", "W1")}, threeRows...); !reflect.DeepEqual(got.Inventory, want) || !got.Schedulable {
		t.Errorf("got %+v", got)
	}
	got.Inventory[0], got.Inventory[3] = got.Inventory[3], got.Inventory[0]
	if withControlPlanesOf(now, got).Digest() != got.Digest() {
		t.Error("a Spec with the same control planes was changed")
	}
}

func TestDataWithoutARecordCountsAsHeld(t *testing.T) {
	root := t.TempDir()
	path := filepath.Join(root, recordPath)
	if r, err := loadRecord(path, dataUnder(root)); err != nil || r.HeldData || r.Step != stepWaiting {
		t.Errorf("a new disk: got %+v, %v", r, err)
	}
	must(t, os.MkdirAll(filepath.Join(root, "var/lib/etcd/member/wal"), 0o700))
	if r, err := loadRecord(path, dataUnder(root)); err != nil || !r.HeldData || r.Step != stepMember {
		t.Errorf("a disk with data: got %+v, %v", r, err)
	}
	for text, want := range map[string]string{`{"version":2}`: "format version 2", `{"vers`: "damaged"} {
		_, err := fileio.Keep(path, []byte(text), 0o600)
		must(t, err)
		if _, err := loadRecord(path, dataUnder(root)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func TestOnlyARemovedMemberRejoins(t *testing.T) {
	root := t.TempDir()
	path, data := filepath.Join(root, recordPath), dataUnder(root)
	must(t, os.MkdirAll(filepath.Join(string(data), "member/wal"), 0o700))
	if err := Rejoin(root); err == nil || !data.Exists() {
		t.Fatalf("a member was made to rejoin: %v", err)
	}
	must(t, record{Version: recordVersion, Step: stepRemoved, HeldData: true, Member: "7"}.store(path))
	must(t, Rejoin(root))
	r, err := loadRecord(path, data)
	kept, _ := filepath.Glob(filepath.Join(string(data), "member.aside-*/wal"))
	if err != nil || r.Step != stepWaiting || !r.HeldData || r.Member != "" || len(kept) != 1 {
		t.Errorf("got %+v, %v, and the data %v", r, err, kept)
	}
}
