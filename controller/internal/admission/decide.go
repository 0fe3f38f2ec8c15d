package admission

import (
	"crypto/ed25519"
	"fmt"
	"slices"
	"time"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/enrol"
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
	// Sentence has the cause and the remedy, unless the machine is admitted.
	Sentence string
	// Record is what to store for an admitted machine.
	Record clusterstate.Machine
}

func refuse(reason, format string, args ...any) Decision {
	return Decision{Outcome: enrol.Refused, Reason: reason, Sentence: fmt.Sprintf(format, args...)}
}

func wait(reason, format string, args ...any) Decision {
	return Decision{Outcome: enrol.Waiting, Reason: reason, Sentence: fmt.Sprintf(format, args...)}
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
			record.Readmit, record.ReadmitExpires = "", time.Time{} // It is back, so the leave must not stay open.
		}
		return Decision{Outcome: enrol.Admitted, Reason: "known-device", Record: record}
	}
	// A fleet key or a token says nothing about the pods that the machine would lose.
	if claim.OtherFounding && claim.ApprovedAs() != name {
		return wait("other-founding", "it belongs to another founding of this cluster, and keeps its pods running: "+
			"run 'imgbuild cluster restore FILE', or 'imgbuild nodes approve %s' to give the pods up", claim.DeviceID)
	}

	by := p.credential(claim, name, holder)
	if by == "" && p.isFleetKeyRevoked(claim) {
		return refuse("revoked-fleet-key", "its fleet key %s is revoked: personalize the image again, or give it a token from 'imgbuild cluster token'", claim.FleetKeyID)
	}
	row, listed := p.Spec.Inventory.Named(name)
	if listed && !row.Fits(claim.Hardware) {
		return wait("other-hardware", "the inventory gives the name %s to other hardware: correct that row and run 'imgbuild cluster apply', "+
			"or run 'imgbuild nodes approve %s --name OTHER'", name, claim.DeviceID)
	}
	reason := string(by)
	if holder.Taken() {
		var verdict Decision
		if by, verdict = p.takeOver(claim, name, holder, by); verdict.Outcome != enrol.Admitted {
			return verdict
		}
		reason = verdict.Reason
	}
	hardwareRow, _ := p.Spec.Inventory.Match(claim.Hardware, name)
	switch {
	case by == "":
		return p.withoutCredential(claim)
	case by == clusterstate.ByFleetKey && p.Spec.InventoryOnly && !listed:
		return wait("not-in-inventory", "the fleet key admits only machines of the inventory: add a row and run 'imgbuild cluster apply', "+
			"or run 'imgbuild nodes approve %s'", claim.DeviceID)
	case NeedsVouching(row) && !by.Vouched():
		return wait("restricted-labels", "the row of %s has restricted labels, which take an operator's word for this very machine: "+
			"run 'imgbuild nodes approve %s', or give it a token from 'imgbuild cluster token --name %[1]s'", name, claim.DeviceID)
	// A joined machine without a row of its name gets that of its hardware, which it could forge.
	case NeedsVouching(hardwareRow) && !listed && by.Vouched() && claim.ApprovedAs() != name:
		return wait("restricted-labels", "it would join as %s, but its hardware is that of the row %s, which has restricted labels: "+
			"correct the inventory, or run 'imgbuild nodes approve %s'", name, hardwareRow.Name, claim.DeviceID)
	case p.Machines >= maxMachines && !holder.Taken() && !by.Vouched():
		return wait("cluster-full", "the cluster has %d machines, the most that join unaided: "+
			"run 'imgbuild nodes approve %s', and see 'imgbuild nodes list' for strangers", maxMachines, claim.DeviceID)
	}
	return Decision{Outcome: enrol.Admitted, Reason: reason, Record: p.newRecord(claim, name, holder, by)}
}

// refusal finds what no credential makes up for.
func (p Policy) refusal(claim Claim, name string, holder Holder) (Decision, bool) {
	const onlyCAKey = "and control planes join only with the CA key"
	if claim.Role != nodeconfig.Worker {
		return refuse("control-plane-role", "it asks for the control-plane role, %s: boot it from an image built with '--role controlplane --cluster'", onlyCAKey), true
	}
	for _, entry := range p.Revocations.Entries {
		switch {
		case slices.Contains(entry.DeviceIDs, claim.DeviceID) && entry.Lifted:
			return refuse("revoked-device", "its device key was revoked as %s, and that name has gone to other hardware: install the machine anew", entry.Node), true
		case slices.Contains(entry.DeviceIDs, claim.DeviceID):
			return refuse("revoked-device", "it is revoked: 'imgbuild nodes readmit %s' lets it back", entry.Node), true
		}
	}
	for _, entry := range p.Revocations.Entries {
		if !entry.Lifted && compareHardware(entry.Hardware, claim.Hardware) == same {
			return refuse("revoked-hardware", "its hardware is revoked: 'imgbuild nodes readmit %s' lets it back", entry.Node), true
		}
	}
	row, _ := p.Spec.Inventory.Match(claim.Hardware, name)
	switch {
	case p.IsRevoked(name):
		return refuse("revoked-name", "the name %s is revoked: choose another, or run 'imgbuild nodes readmit %[1]s --new-hardware'", name), true
	case row.Role == nodeconfig.ControlPlane && row.HasHardware():
		return refuse("control-plane-row", "the inventory lists it as the control plane %s, %s: boot it from the control-plane image, or correct the row", row.Name, onlyCAKey), true
	case p.IsControlPlane(name, holder):
		return refuse("control-plane-name", "%s is a control plane's name, %s: give this machine another name", name, onlyCAKey), true
	case claim.KnownAs == "" && IsReservedName(p.Spec, name):
		return refuse("reserved-name", "the name %s stands for the API server, a Service or an address: give this machine another name", name), true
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
		return wait("spent-token", "another machine has used its token: make a new one with 'imgbuild cluster token', or %s", approve)
	case claim.Token != "":
		return wait("bad-token", "its token has expired, is unknown or is not for joining: make a new one with 'imgbuild cluster token', or %s", approve)
	case claim.FleetKeyID != "":
		return wait("unknown-fleet-key", "the cluster does not know its fleet key: if the key is new, run 'imgbuild cluster apply'; otherwise %s", approve)
	}
	return wait("no-credential", "it has no fleet key and no token: %s", approve)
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
