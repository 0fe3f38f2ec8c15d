package admission

import (
	"time"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/enrol"
	"imgbuild/internal/text/problem"
)

// liveGrace is the length of a node's lease. A machine that was admitted a moment ago has
// none yet, and is not gone.
const liveGrace = 40 * time.Second

// takeOver says whether a taken name is open to a new device key. It returns the standing of
// the claim, which the operator's leave may raise. Whether that is enough is not decided here.
func (p Policy) takeOver(claim Claim, name string, holder Holder, by clusterstate.Admission) (clusterstate.Admission, Decision) {
	record := holder.Record
	if record == nil {
		return by, secondClaimant(claim, name, true)
	}
	match := compareHardware(record.Hardware, claim.Hardware)
	returning := match == same || match == alike && !holder.RepeatedUUID
	readmitted := Decision{Outcome: enrol.Admitted, Reason: "readmitted"}
	switch {
	case record.OpenTo(p.Now) != "" && returning:
		if by != "" && !by.Vouched() && record.AdmittedBy.Vouched() {
			by = clusterstate.ByApproval // The operator has chosen this hardware once more.
		}
		return by, readmitted
	case IsOpenToAny(*record, p.Now):
		return by, readmitted
	// Nobody looks on here, so firmware that may repeat itself is not enough.
	case !record.Live || match != same:
		return by, secondClaimant(claim, name, returning || isBlank(record.Hardware))
	case !holder.LeaseRunOut || p.Now.Sub(record.Admitted) < liveGrace:
		return by, wait("lease-held", problem.Errorf("the live machine %s was running a moment ago, and gets its name back once its old lease has run out", name).
			WithRemedy("wait a minute, or run 'imgbuild nodes readmit %s'", name))
	case record.AdmittedBy.Vouched() && !by.Vouched():
		return by, wait("vouched-live", problem.Errorf("an operator chose the live machine %s, and its hardware's word is not enough to return", name).
			WithRemedy("run 'imgbuild nodes approve %s', or boot it with a token from 'imgbuild cluster token --name %s'", claim.DeviceID, name))
	}
	return by, Decision{Outcome: enrol.Admitted, Reason: "live-return"}
}

// IsOpenToAny reports whether the operator's leave holds whatever the hardware is.
func IsOpenToAny(record clusterstate.Machine, now time.Time) bool {
	openTo := record.OpenTo(now)
	return openTo == clusterstate.AnyHardware || openTo == clusterstate.SameHardware && isBlank(record.Hardware)
}

func secondClaimant(claim Claim, name string, mayBeHolder bool) Decision {
	if mayBeHolder {
		return wait("name-taken", problem.Errorf("the name %s is taken", name).
			WithRemedy("if this is that machine, installed anew, run 'imgbuild nodes readmit %s'; if not, run 'imgbuild nodes approve %s --name OTHER'",
				name, claim.DeviceID))
	}
	return wait("name-taken", problem.Errorf("the name %s belongs to other hardware", name).
		WithRemedy("run 'imgbuild nodes approve %s --name OTHER'", claim.DeviceID))
}
