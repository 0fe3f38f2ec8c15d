package personalize

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/enrol"
	"imgbuild/pkg/nodeconfig"
)

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (r rendered) mode(path string) int {
	for _, file := range r.spec.Storage.Files {
		if file.Path == path {
			return *file.Mode
		}
	}
	return 0
}

func TestAWorkerGetsTheCurrentFleetKey(t *testing.T) {
	dir, lab := newCluster(t, "10.0.0.1")
	succeed(t, os.WriteFile(filepath.Join(dir, "manifests/broken.yaml"), []byte("a: b: c"), 0o644))
	first := render(t, Options{Cluster: dir}, worker(t, "network.node_cidr = '10.0.0.7/24'"))
	equal(t, must(enrol.ParseKey([]byte(first.files[enrol.FleetKeyPath]))), must(lab.FleetKey()))
	equal(t, first.mode(enrol.FleetKeyPath), 0o600)
	equal(t, first.Secret && first.tells("can enrol machines"), true)

	rotated := must(lab.NewFleetKey())
	again := render(t, Options{Cluster: dir}, Target{Role: nodeconfig.Worker, Embedded: first.Ignition})
	equal(t, must(ClusterDataOf(again.Ignition)), ClusterData{FleetKeyID: enrol.KeyID(rotated)})
	equal(t, again.node.Network, nodeconfig.Network{NodeCIDR: "10.0.0.0/24"})
}

func TestAWorkerWithoutAGoodFleetKeyWaits(t *testing.T) {
	dir, lab := newCluster(t, "10.0.0.1")
	otherDir, _ := newCluster(t, "10.0.0.2")
	blank := Target{Role: nodeconfig.Worker}
	keyed := Target{Role: nodeconfig.Worker, Embedded: render(t, Options{Cluster: dir}, blank).Ignition}
	wantNoKey := func(dir string, target Target, notice string) {
		t.Helper()
		if r := render(t, Options{Cluster: dir}, target); r.files[enrol.FleetKeyPath] != "" || r.Secret || !r.tells(notice) || !r.tells("nodes approve") {
			t.Errorf("secret %v, notices %v; want no key, and %q", r.Secret, r.Notices, notice)
		}
	}
	succeed(t, os.RemoveAll(filepath.Join(otherDir, "secrets")))
	wantNoKey(otherDir, blank, "has no secrets/fleet.key")
	wantNoKey(otherDir, keyed, "old cluster")

	revoked := clusterstate.Revocations{}.With(clusterstate.Revocation{Subject: clusterstate.Subject{FleetKey: fleetKeyID(must(lab.FleetKey()))}})
	succeed(t, lab.SaveRevocations(revoked))
	wantNoKey(dir, blank, "is revoked")
	succeed(t, os.RemoveAll(filepath.Join(dir, "secrets")))
	wantNoKey(dir, keyed, "is revoked")

	succeed(t, os.Remove(filepath.Join(dir, "revocations.json")))
	equal(t, string(render(t, Options{Cluster: dir}, keyed).Ignition), string(keyed.Embedded))
}

func TestAControlPlaneGetsTheDirectory(t *testing.T) {
	dir, lab := newCluster(t, "10.0.0.1:7443")
	inventory := filepath.Join(dir, "inventory.csv")
	succeed(t, os.WriteFile(inventory, []byte("name,role,ip\na,controlplane,10.0.0.2\nb,controlplane,10.0.0.3\nc,controlplane,10.0.0.4\n"), 0o644))
	revoked := clusterstate.Revocations{}.With(clusterstate.Revocation{Subject: clusterstate.Subject{Node: "gone"}})
	succeed(t, lab.SaveRevocations(revoked))

	succeed(t, os.WriteFile(filepath.Join(dir, "manifests/a.yaml.txt"), nil, 0o644))

	disk := render(t, Options{Cluster: dir}, Target{Role: nodeconfig.ControlPlane})
	equal(t, must(clusterspec.Decode([]byte(disk.files[clusterspec.SeedPath]))), must(lab.Spec()))
	equal(t, must(clusterstate.Decode[clusterstate.Revocations](disk.files[clusterstate.RevocationsSeedPath])), revoked)
	equal(t, []int{disk.mode(clusterspec.SeedPath), disk.mode(clusterstate.RevocationsSeedPath), disk.mode(enrol.FleetKeyPath)}, []int{0o600, 0o600, 0})
	equal(t, disk.files[apiRulePath], "add rule inet imgbuild input tcp dport 7443 accept\n")
	equal(t, disk.tells("a.yaml.txt: this file is skipped"), true)
	equal(t, disk.tells("one of several"), false)
	equal(t, render(t, Options{}, Target{Role: nodeconfig.ControlPlane, Live: true, Embedded: disk.Ignition}).tells("one of several"), true)

	succeed(t, os.WriteFile(inventory, []byte("name\na\na\n"), 0o644))
	if _, err := must(Load(Options{Cluster: dir})).Render(Target{Role: nodeconfig.ControlPlane}); err == nil || !strings.Contains(err.Error(), "inventory.csv:3") {
		t.Errorf("a broken inventory gives %v", err)
	}
}
