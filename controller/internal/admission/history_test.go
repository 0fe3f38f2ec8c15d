package admission

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/enrol"
	"imgbuild/pkg/nodeconfig"
)

func randomClaim(random *rand.Rand, names []string) Claim {
	claim := Claim{
		Facts: enrol.Facts{
			Name: pick(random, names...), Role: pick(random, nodeconfig.Worker, nodeconfig.Worker, nodeconfig.Worker, nodeconfig.ControlPlane),
			Hardware: randomHardware(random), Live: random.IntN(2) == 0,
		},
		DeviceID:   pick(random, "thief", "former", "a", "b", "c", "d", "e", "f"),
		FleetKeyID: pick(random, "", "foreign", enrol.KeyID(oldFleetKey), enrol.KeyID(fleetKey), enrol.KeyID(fleetKey)),
		ValidToken: pick(random, nil, nil, nil, &Token{ID: "any"}, &Token{ID: "named", Name: pick(random, names...)}),
	}
	if random.IntN(5) == 0 {
		claim.Waiting = &clusterstate.Waiting{Hardware: claim.Hardware, ApprovedAs: pick(random, names...)}
	}
	return claim
}

// TestNoHistoryBreaksAPromise has random machines and a random operator use one cluster.
func TestNoHistoryBreaksAPromise(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	names := []string{"box", "other", "db", "store", "cp", "cp-2", "stolen", "replaced"}
	reasons := map[string]int{}
	for range 300 {
		policy, records := newPolicy(), map[string]*clusterstate.Machine{}
		policy.Spec.InventoryOnly = random.IntN(4) == 0
		for range 100 {
			policy.Now = policy.Now.Add(pick(random, time.Second, time.Minute))
			if record := records[pick(random, names...)]; record != nil && random.IntN(5) == 0 {
				record.Readmit = pick(random, clusterstate.SameHardware, clusterstate.AnyHardware)
			}
			claim := randomClaim(random, names)
			for name, record := range records {
				if record.DeviceID == claim.DeviceID {
					claim.KnownAs = name
				}
			}
			holder := Holder{Record: records[policy.Name(claim)], LeaseRunOut: random.IntN(2) == 0}
			decision := policy.Decide(claim, holder)
			reasons[decision.Reason]++
			if broken := brokenPromise(policy, claim, holder, decision); broken != "" {
				t.Fatalf("%s\nclaim: %+v\nholder: %+v\ndecision: %+v", broken, claim, holder.Record, decision)
			}
			if decision.Outcome == enrol.Admitted {
				records[decision.Record.Name] = &decision.Record
			}
		}
	}
	for _, reason := range []string{"known-device", "readmitted", "live-return", "vouched-live", "restricted-labels", "spent-token"} {
		if reasons[reason] == 0 {
			t.Errorf("no history came to %s", reason)
		}
	}
}

func brokenPromise(policy Policy, claim Claim, holder Holder, decision Decision) string {
	record, before := decision.Record, holder.Record
	if decision.Outcome != enrol.Admitted {
		if decision.Problem.Remedy == "" || strings.Contains(decision.Problem.Error(), "%!") {
			return "the sentence has no remedy"
		}
		return ""
	}
	chosen := claim.Waiting != nil && claim.Waiting.ApprovedAs == record.Name || claim.ValidToken != nil && claim.ValidToken.Name == record.Name
	switch {
	case claim.Role != nodeconfig.Worker || record.Role != nodeconfig.Worker || strings.HasPrefix(record.Name, "cp") || claim.Hardware.Serial == "S-CP":
		return "a control plane was admitted"
	case claim.DeviceID == "thief" || claim.DeviceID == "former" || record.Name == "stolen":
		return "what is revoked was admitted"
	case record.DeviceID != claim.DeviceID || claim.KnownAs != "" && record.Name != claim.KnownAs:
		return "a device key has two names"
	case claim.KnownAs != "" && record.AdmittedBy != before.AdmittedBy:
		return "a known device changed its standing"
	case claim.KnownAs != "":
		return ""
	case !chosen && claim.ValidToken == nil && claim.FleetKeyID != enrol.KeyID(fleetKey):
		return "it had no credential"
	case record.Name == "store" && !record.AdmittedBy.Vouched():
		return "a restricted row went to a machine that nobody vouched for"
	case record.AdmittedBy.Vouched() && !chosen && (before == nil || before.Readmit == "" || !before.AdmittedBy.Vouched()):
		return "it is vouched for without an operator's word"
	case record.AdmittedBy == clusterstate.ByFleetKey && policy.Spec.InventoryOnly && record.Name != "db":
		return "the fleet key won a name outside the inventory"
	case record.Name == "db" && claim.Hardware.Serial != "S2":
		return "a row went to other hardware"
	case before == nil:
		return ""
	case record.Readmit != "" || !record.Inherited || record.Bootstrap != clusterstate.Bootstrap{}:
		return fmt.Sprintf("something of %s was passed on", before.DeviceID)
	case before.Readmit == "" && (!before.Live || !holder.LeaseRunOut || before.Hardware.Serial == "S1" && claim.Hardware.Serial == "S2"):
		return "a taken name was given away"
	}
	return ""
}
