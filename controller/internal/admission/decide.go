package admission

import (
	"crypto/ed25519"
	"fmt"
	"slices"
	"time"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/enrol"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

// maxMachines is the most nodes that Kubernetes is made for. It bounds what a leaked fleet key
// can put into etcd.
const maxMachines = 5000

// Decision is the answer to a Claim.
type Decision struct {
	Outcome enrol.Outcome
	// Reason is one of a few words, for metrics and the audit.
	Reason string
	// Problem says why the machine is not admitted.
	Problem problem.Problem
	// Record is what to store for an admitted machine.
	Record clusterstate.Machine
}

func refuse(reason string, why error) Decision {
	return Decision{Outcome: enrol.Refused, Reason: reason, Problem: problem.Of(why)}
}

func wait(reason string, why error) Decision {
	return Decision{Outcome: enrol.Waiting, Reason: reason, Problem: problem.Of(why)}
}

// Decide answers a claim. holder is that of the claim's Name.
func (p Policy) Decide(claim Claim, holder Holder) Decision {
	name := p.Name(claim)
	if refusal, refused := p.refusal(claim, name, holder); refused {
		return refusal
	}
	if holder.Record != nil && holder.Record.DeviceID == claim.DeviceID {
		record := *holder.Record
		record.From = claim.From
		if record.Readmit == clusterstate.SameHardware {
			record.Readmit, record.ReadmitExpires = "", time.Time{} // It is back, so the readmission must not stay open.
		}
		return Decision{Outcome: enrol.Admitted, Reason: "known-device", Record: record}
	}
	// A fleet key or a token says nothing about the pods that the machine would lose.
	if claim.OtherFounding && claim.ApprovedAs() != name {
		return wait("other-founding", problem.Errorf("it belongs to another founding of this cluster, and keeps its pods running").
			WithRemedy("run 'imgbuild cluster restore --backup latest', or 'imgbuild nodes approve %s' to give the pods up", claim.DeviceID))
	}

	by := p.credential(claim, name, holder)
	if by == "" && p.isFleetKeyRevoked(claim) {
		return refuse("revoked-fleet-key", problem.Errorf("its fleet key %s is revoked", claim.FleetKeyID).
			WithRemedy("personalize the image again, or give it a token from 'imgbuild cluster token'"))
	}
	row, listed := p.Spec.Inventory.Named(name)
	if row.TPM != "" && row.TPM != claim.Hardware.TPM {
		return wait("other-tpm", problem.Errorf("the inventory gives the name %s to another TPM, and only a sealed image shows one", name).
			WithRemedy("correct that row and run 'imgbuild cluster apply', or run 'imgbuild nodes approve %s --name OTHER'", claim.DeviceID))
	}
	if row.TPM != "" && by != "" && !by.Vouched() {
		by = clusterstate.ByTPM
	}
	if listed && !row.Fits(claim.Hardware) {
		return wait("other-hardware", problem.Errorf("the inventory gives the name %s to other hardware", name).
			WithRemedy("correct that row and run 'imgbuild cluster apply', or run 'imgbuild nodes approve %s --name OTHER'", claim.DeviceID))
	}
	reason := string(by)
	if holder.Taken() {
		var verdict Decision
		by, verdict = p.takeOver(claim, name, holder, by)
		if verdict.Outcome != enrol.Admitted {
			return verdict
		}
		reason = verdict.Reason
	}
	hardwareRow, _ := p.Spec.Inventory.Match(claim.Hardware, name)
	switch {
	case by == "":
		return p.withoutCredential(claim)
	case by == clusterstate.ByFleetKey && p.Spec.InventoryOnly && !listed:
		return wait("not-in-inventory", problem.Errorf("the fleet key admits only machines of the inventory").
			WithRemedy("add a row and run 'imgbuild cluster apply', or run 'imgbuild nodes approve %s'", claim.DeviceID))
	case NeedsVouching(row) && !by.Vouched():
		return wait("restricted-labels", problem.Errorf("the row of %s has restricted labels, which take an operator's word for this very machine", name).
			WithRemedy("run 'imgbuild nodes approve %s', or give it a token from 'imgbuild cluster token --name %s'", claim.DeviceID, name))
	// A joined machine without a row of its name gets that of its hardware, which it could forge.
	case NeedsVouching(hardwareRow) && !listed && by.Vouched() && claim.ApprovedAs() != name:
		return wait("restricted-labels",
			problem.Errorf("it would join as %s, but its hardware is that of the row %s, which has restricted labels", name, hardwareRow.Name).
				WithRemedy("correct the inventory, or run 'imgbuild nodes approve %s'", claim.DeviceID))
	case p.Machines >= maxMachines && !holder.Taken() && !by.Vouched():
		return wait("cluster-full", problem.Errorf("the cluster has %d machines, the most that join unaided", maxMachines).
			WithRemedy("run 'imgbuild nodes approve %s', and see 'imgbuild nodes list' for strangers", claim.DeviceID))
	}
	return Decision{Outcome: enrol.Admitted, Reason: reason, Record: p.newRecord(claim, name, holder, by)}
}

// refusal finds what no credential makes up for.
func (p Policy) refusal(claim Claim, name string, holder Holder) (Decision, bool) {
	const onlyCAKey = "and control planes join only with the CA key"
	if claim.Role != nodeconfig.Worker {
		return refuse("control-plane-role", problem.Errorf("it asks for the control-plane role, %s", onlyCAKey).
			WithRemedy("boot it from an image built with '--role controlplane --cluster'")), true
	}
	for _, entry := range p.Revocations.Entries {
		switch {
		case slices.Contains(entry.DeviceIDs, claim.DeviceID) && entry.Lifted:
			return refuse("revoked-device", problem.Errorf("its device key was revoked as %s, and that name has gone to other hardware", entry.Node).
				WithRemedy("install the machine anew")), true
		case slices.Contains(entry.DeviceIDs, claim.DeviceID):
			return refuse("revoked-device", problem.Errorf("it is revoked").WithRemedy("'imgbuild nodes readmit %s' lets it back", entry.Node)), true
		}
	}
	for _, entry := range p.Revocations.Entries {
		if !entry.Lifted && (compareHardware(entry.Hardware, claim.Hardware) == same || compareReports(entry.Hardware, claim.Hardware) == same) {
			return refuse("revoked-hardware", problem.Errorf("its hardware is revoked").WithRemedy("'imgbuild nodes readmit %s' lets it back", entry.Node)), true
		}
	}
	row, _ := p.Spec.Inventory.Match(claim.Hardware, name)
	switch {
	case p.IsRevoked(name):
		return refuse("revoked-name", problem.Errorf("the name %s is revoked", name).
			WithRemedy("choose another, or run 'imgbuild nodes readmit %s --new-hardware'", name)), true
	case row.Role == nodeconfig.ControlPlane && row.HasHardware():
		return refuse("control-plane-row", problem.Errorf("the inventory lists it as the control plane %s, %s", row.Name, onlyCAKey).
			WithRemedy("boot it from the control-plane image, or correct the row")), true
	case p.IsControlPlane(name, holder):
		return refuse("control-plane-name", problem.Errorf("%s is a control plane's name, %s", name, onlyCAKey).WithRemedy("give this machine another name")), true
	case claim.KnownAs == "" && IsReservedName(p.Spec, name):
		return refuse("reserved-name", problem.Errorf("the name %s stands for the API server, a Service or an address", name).
			WithRemedy("give this machine another name")), true
	}
	return Decision{}, false
}

// credential returns the best that a claim shows for a name, or "".
func (p Policy) credential(claim Claim, name string, holder Holder) clusterstate.Admission {
	token := claim.ValidToken
	switch {
	case token != nil && token.Name == name && !isSpent(*token, claim, holder):
		return clusterstate.ByNamedToken
	case claim.ApprovedAs() == name:
		return clusterstate.ByApproval
	case token != nil && token.Name == "":
		return clusterstate.ByToken
	case p.hasFleetKey(claim):
		return clusterstate.ByFleetKey
	}
	return ""
}

// isSpent reports whether a per-machine credential belongs to another machine by now.
func isSpent(token Token, claim Claim, holder Holder) bool {
	record := holder.Record
	return record != nil && record.NamedTokenID == token.ID && !isBlank(record.Hardware) && compareHardware(record.Hardware, claim.Hardware) == different
}

func (p Policy) hasFleetKey(claim Claim) bool {
	return !p.isFleetKeyRevoked(claim) &&
		slices.ContainsFunc(p.Spec.FleetKeys, func(key ed25519.PublicKey) bool { return enrol.KeyID(key) == claim.FleetKeyID })
}

func (p Policy) isFleetKeyRevoked(claim Claim) bool {
	return claim.FleetKeyID != "" && p.Revocations.Holds(clusterstate.Subject{FleetKey: claim.FleetKeyID})
}

// HasCredential tells a claim that an operator has had a hand in from a stranger's.
func (p Policy) HasCredential(claim Claim) bool {
	return claim.KnownAs != "" || claim.ValidToken != nil || claim.ApprovedAs() != "" || p.hasFleetKey(claim)
}

func (p Policy) withoutCredential(claim Claim) Decision {
	approve := fmt.Sprintf("run 'imgbuild nodes approve %s'", claim.DeviceID)
	switch {
	case claim.ValidToken != nil:
		return wait("spent-token", problem.Errorf("another machine has used its token").
			WithRemedy("make a new one with 'imgbuild cluster token', or %s", approve))
	case claim.Token != "":
		return wait("bad-token", problem.Errorf("its token has expired, is unknown or is not for joining").
			WithRemedy("make a new one with 'imgbuild cluster token', or %s", approve))
	case claim.FleetKeyID != "":
		return wait("unknown-fleet-key", problem.Errorf("the cluster does not know its fleet key").
			WithRemedy("if the key is new, run 'imgbuild cluster apply'; otherwise %s", approve))
	}
	return wait("no-credential", problem.New("it has no fleet key and no token", approve))
}

func (p Policy) newRecord(claim Claim, name string, holder Holder, by clusterstate.Admission) clusterstate.Machine {
	record := p.NewRecord(name, holder, by)
	record.DeviceID, record.Hardware, record.Live, record.From = claim.DeviceID, claim.Hardware, claim.Live, claim.From
	if p.hasFleetKey(claim) {
		record.FleetKeyID = claim.FleetKeyID
	}
	if by == clusterstate.ByNamedToken {
		record.NamedTokenID = claim.ValidToken.ID
	}
	if holder.Record != nil && compareHardware(holder.Record.Hardware, claim.Hardware) != different {
		record.Addresses = holder.Record.Addresses
	}
	return record
}

// NewRecord starts the record of a worker that takes a name.
func (p Policy) NewRecord(name string, holder Holder, by clusterstate.Admission) clusterstate.Machine {
	record := clusterstate.Machine{
		Version: clusterstate.Version, Name: name, Role: nodeconfig.Worker, AdmittedBy: by,
		Admitted: p.Now.UTC().Truncate(time.Second), Inherited: holder.Taken() || p.WasRevoked(name),
	}
	if holder.Record != nil {
		record.NamedTokenID = holder.Record.NamedTokenID // It stays used up.
	}
	return record
}
