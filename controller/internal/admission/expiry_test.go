package admission

import (
	"fmt"
	"testing"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/enrol"
	"imgbuild/pkg/nodeconfig"
)

func TestAnExpiredReadmissionOpensNothing(t *testing.T) {
	for _, kind := range []clusterstate.Readmit{clusterstate.SameHardware, clusterstate.AnyHardware} {
		for stored, want := range map[string]string{
			`,"readmitExpires":"2999-01-01T00:00:00Z"`: "readmitted",
			`,"readmitExpires":"2001-01-01T00:00:00Z"`: "name-taken",
			"": "readmitted", // The previous release stored no end.
		} {
			record, err := clusterstate.Decode[clusterstate.Machine](fmt.Sprintf(`{"version":1,"readmit":%q%s}`, kind, stored))
			if err != nil {
				t.Fatal(err)
			}
			s := scene{policy: newPolicy(), claim: Claim{
				Facts:    enrol.Facts{Name: "box", Role: nodeconfig.Worker, Hardware: box(uuidA, "S1", macA)},
				DeviceID: "new", FleetKeyID: enrol.KeyID(fleetKey),
			}}
			held(record)(&s)
			if got := s.policy.Decide(s.claim, s.holder); got.Reason != want {
				t.Errorf("%s%s: got %s, want %s", kind, stored, got.Reason, want)
			}
		}
	}
}
