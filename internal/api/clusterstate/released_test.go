package clusterstate

import (
	"errors"
	"strings"
	"testing"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/testutil/released"
)

func expectRecordWhole[R Record](t *testing.T, name string) {
	t.Helper()
	stored := released.Read(t, name)
	record, err := Decode[R](string(stored))
	released.ExpectWhole(t, stored, record, err)
}

func TestReleasedRecordsOpenWhole(t *testing.T) {
	expectRecordWhole[Machine](t, "api/machine.cp-1.json")
	expectRecordWhole[Machine](t, "api/machine.worker-1.json")
	expectRecordWhole[Applied](t, "api/applied.json")
	expectRecordWhole[NodeSettings](t, "api/node-settings.json")
	expectRecordWhole[Rollout](t, "api/upgrade.json")
	expectRecordWhole[Revocations](t, "api/revocations.json")
	expectRecordWhole[Revocations](t, "controlplane/var/lib/imgbuild/revocations.json")
}

// A changed digest would make every control plane take its settings for new ones.
func TestReleasedSpecOpensWholeAndKeepsItsDigest(t *testing.T) {
	packed := released.Read(t, "controlplane"+clusterspec.CurrentPath)
	stored, unpackErr := clusterspec.Unpack(packed)
	spec, err := clusterspec.Decode(packed)
	released.ExpectWhole(t, stored, spec, errors.Join(unpackErr, err))
	if applied := string(released.Read(t, "api/applied.json")); !strings.Contains(applied, spec.Digest()) {
		t.Errorf("the digest %s is not the one in %s", spec.Digest(), applied)
	}
}
