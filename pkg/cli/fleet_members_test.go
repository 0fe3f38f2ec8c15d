package cli_test

import (
	"bytes"
	"crypto/sha256"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/memberapi"
	"imgbuild/pkg/nodeconfig"
)

// grow makes it three control planes, of which the directory knows nothing.
func (s *stage) grow() {
	spec := s.spec()
	for _, n := range []string{"1", "2", "3"} {
		spec.Inventory = append(spec.Inventory,
			clusterspec.Row{Name: "cp-" + n, Role: nodeconfig.ControlPlane, Address: netip.MustParsePrefix(s.network + n + "/24")})
		if n != "1" {
			s.addMember("cp-"+n, n)
		}
		s.members["cp-"+n].status.Listed = []string{"cp-1", "cp-2", "cp-3"}
	}
	s.setSpec(spec)
}

func (s *stage) wantOrders(want string) {
	s.t.Helper()
	s.mutex.Lock()
	defer s.mutex.Unlock()
	// Stops are sent side by side.
	if i := slices.IndexFunc(s.orders, func(order string) bool { return strings.HasPrefix(order, "stop") }); i >= 0 {
		slices.Sort(s.orders[i : i+strings.Count(strings.Join(s.orders, " "), "stop")])
	}
	if got := strings.Join(s.orders, ", "); got != want {
		s.t.Errorf("the orders were %q, want %q", got, want)
	}
	s.orders = nil
}

// wellFormedSnapshot has the magic number and the digest of one.
func wellFormedSnapshot() []byte {
	data := slices.Concat(make([]byte, 16), []byte{0xed, 0xda, 0x0c, 0xed}, make([]byte, 4076))
	sum := sha256.Sum256(data)
	return append(data, sum[:]...)
}

func TestBeforeTheClusterIsFounded(t *testing.T) {
	s := newStage(t)
	s.grow()
	s.fault = func(*http.Request) int { return http.StatusServiceUnavailable }
	s.members["cp-3"].refuses = memberapi.RouteStatus
	s.members["cp-1"].status = memberapi.Status{Name: "cp-1", Phase: memberapi.Waiting, Message: "it waits for cp-3", Listed: []string{"cp-1", "cp-2", "cp-3"}}
	s.says(0, "cp-1: it waits for cp-3", "cluster status")
	s.says(0, "refused", "cluster status")
	s.says(1, "cp-2 has held etcd data", "cluster found cp-1 --yes")

	s.members["cp-2"].status = memberapi.Status{Name: "cp-2", Phase: memberapi.Waiting}
	s.says(1, "cp-3 does not answer", "cluster found cp-3 --yes")
	s.says(1, "name one of cp-1, cp-2, cp-3", "cluster found cp-4 --yes")
	s.says(1, "only with a quorum", "cluster remove-member cp-3")
	s.says(0, "cp-2 founds the cluster", "cluster found cp-2 --yes")
	s.wantOrders("found cp-2")

	s.members["cp-1"].refuses = memberapi.RouteStatus
	s.says(1, "status 503", "cluster status")
}

func TestOnlyAWholeSnapshotReplacesTheLast(t *testing.T) {
	s := newStage(t)
	dir, good := t.TempDir(), wellFormedSnapshot()
	path := filepath.Join(dir, "lab.snapshot")
	s.members["cp-1"].snapshot = good
	s.says(1, "would overwrite", "cluster snapshot -o", filepath.Join(s.dir, "secrets", "fleet.key"))
	s.write("manifests/app.yaml", "")
	s.says(1, "would overwrite", "cluster snapshot -o", filepath.Join(s.dir, "manifests", "app.yaml"))
	s.write("last.snapshot", string(good))
	s.says(0, "Saved", "cluster snapshot -o", filepath.Join(s.dir, "last.snapshot"))
	s.says(0, "every Secret", "cluster snapshot -o", path)
	s.members["cp-1"].snapshot = good[:2000]
	s.says(1, "cut short", "cluster snapshot -o", path)

	saved, err := os.ReadFile(path)
	s.must(err)
	info, _ := os.Stat(path)
	if entries, _ := os.ReadDir(dir); !bytes.Equal(saved, good) || info.Mode().Perm() != 0o600 || len(entries) != 1 {
		t.Errorf("the file has %d bytes and the mode %v, beside %v", len(saved), info.Mode(), entries)
	}
}

func TestRestoreStopsAllBeforeItRestoresAny(t *testing.T) {
	s := newStage(t)
	s.grow()
	path := filepath.Join(t.TempDir(), "lab.snapshot")
	s.says(1, "no such file", "cluster restore --yes", path)
	s.says(1, "not a regular file", "cluster restore --yes", s.dir)
	s.says(1, "not an etcd snapshot", "cluster restore --yes", filepath.Join(s.dir, "cluster.toml"))
	s.must(os.WriteFile(path, wellFormedSnapshot(), 0o600))
	s.says(1, "cp-3 answers", "cluster restore --yes --without cp-3", path)
	s.members["cp-3"].refuses = memberapi.RouteStatus
	s.says(1, "give --without cp-3", "cluster restore --yes", path)
	s.wantOrders("")

	s.members["cp-3"].refuses = memberapi.RouteStop
	s.says(1, "run the same command again", "cluster restore --yes", path)
	s.wantOrders("snapshot cp-1, stop cp-1, stop cp-2")

	stolen := clusterstate.Subject{Node: "stolen"}
	s.members["cp-2"].ledger = clusterstate.Revocations{}.With(clusterstate.Revocation{Subject: stolen})
	s.members["cp-3"].refuses = memberapi.RouteStatus
	s.says(0, "run 'imgbuild cluster apply'", "cluster restore --yes --without cp-3", path)
	s.wantOrders("snapshot cp-1, stop cp-1, stop cp-2, restore cp-1, restore cp-2")
	s.wantRevoked(stolen, true)
	if !s.members["cp-1"].ledger.Holds(stolen) {
		t.Error("cp-1 was restored without the revocation that only cp-2 knew")
	}
}

func TestRemoveMemberGoesThroughAnother(t *testing.T) {
	s := newStage(t)
	s.setRecord("machine.w1", clusterstate.KindMachine, joinedWorker)
	s.says(1, "nodes revoke w1", "cluster remove-member w1")
	s.says(1, "the only control plane", "cluster remove-member cp-1")
	s.grow()
	s.members["cp-2"].status.Etcd = []memberapi.EtcdMember{{Name: "cp-1"}, {Name: "cp-2"}, {Name: "cp-3"}}
	s.says(2, "cp-1 serves the cluster now", "cluster remove-member cp-1")
	s.says(0, "Removed cp-1", "cluster remove-member cp-1 --yes")
	s.wantOrders("remove-member cp-2")
}
