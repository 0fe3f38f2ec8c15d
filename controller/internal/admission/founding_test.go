package admission

import (
	"testing"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/enrol"
	"imgbuild/pkg/nodeconfig"
)

func TestOnlyAnApprovalMovesAMachineFromAnotherFounding(t *testing.T) {
	known := func(s *scene) { s.holder.Record = &clusterstate.Machine{Name: "box", DeviceID: s.claim.DeviceID} }
	for name, test := range map[string]struct {
		change change
		want   enrol.Outcome
	}{
		"the fleet key":            {withFleet(enrol.KeyID(fleetKey)), enrol.Waiting},
		"a token":                  {withToken(""), enrol.Waiting},
		"an approval":              {approvedAs("box"), enrol.Admitted},
		"a record, from a restore": {known, enrol.Admitted},
	} {
		facts := enrol.Facts{Name: "box", Role: nodeconfig.Worker}
		s := scene{policy: newPolicy(), claim: Claim{Facts: facts, DeviceID: "device", OtherFounding: true}}
		test.change(&s)
		if got := s.policy.Decide(s.claim, s.holder); got.Outcome != test.want {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
