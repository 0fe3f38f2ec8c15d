// Package admission decides which machine gets which node name. Its functions are pure: the
// join URL and the approver gather what they need and carry out the result.
package admission

import (
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/enrol"
	"imgbuild/internal/kube/label"
	"imgbuild/pkg/nodeconfig"
)

// Policy is the operator's word at one moment.
type Policy struct {
	Spec        clusterspec.Spec
	Revocations clusterstate.Revocations
	Now         time.Time
	// Machines is how many names are held.
	Machines int
}

// Claim is a request whose proofs hold, with what the cluster knows of its sender.
type Claim struct {
	enrol.Facts
	DeviceID string
	From     netip.Addr
	// FleetKeyID is of the key that signed, which may be any key.
	FleetKeyID string
	// ValidToken is set if Facts.Token is good for joining.
	ValidToken *Token
	// OtherFounding says that Facts.Founding is none whose machines this cluster takes.
	OtherFounding bool
	// KnownAs is the name that the device key holds.
	KnownAs string
	// ReadmittedAs is a name that the operator has opened to this very hardware.
	ReadmittedAs string
	Waiting      *clusterstate.Waiting
}

// Token is a valid bootstrap token of the operator's.
type Token struct {
	ID string
	// Name is the only one that it is good for. Such a token is a per-machine credential.
	Name string
}

// Holder is whoever has a name now. The zero value is a free name.
type Holder struct {
	Record  *clusterstate.Machine
	HasNode bool
	// ControlPlaneNode says that the Node has that role's label, which no node can give itself.
	ControlPlaneNode bool
	// LeaseRunOut matters only for a live record.
	LeaseRunOut bool
	// RepeatedUUID says that another record has the UUID of this one.
	RepeatedUUID bool
}

// NewHolder returns what a record and a Node say. Either may be missing.
func NewHolder(record clusterstate.Machine, node *corev1.Node) Holder {
	var holder Holder
	if record.Name != "" {
		holder.Record = &record
	}
	if node != nil {
		holder.HasNode = true
		_, holder.ControlPlaneNode = node.Labels[label.ControlPlaneRole]
	}
	return holder
}

// Taken reports whether the name is somebody's.
func (h Holder) Taken() bool { return h.Record != nil || h.HasNode }

// Name returns the name that a claim is about.
func (p Policy) Name(claim Claim) string {
	switch {
	case claim.KnownAs != "":
		return claim.KnownAs
	case claim.ValidToken != nil && claim.ValidToken.Name != "":
		return claim.ValidToken.Name
	case claim.ApprovedAs() != "":
		return claim.ApprovedAs()
	case claim.ReadmittedAs != "":
		return claim.ReadmittedAs
	}
	if row, listed := p.Spec.Inventory.Match(claim.Hardware, claim.Name); listed {
		return row.Name
	}
	return claim.Name
}

// ApprovedAs returns the name that an operator gave the machine. It is void once the machine
// reports other hardware than the operator saw.
func (c Claim) ApprovedAs() string {
	if c.Waiting == nil || !IsName(c.Waiting.ApprovedAs) ||
		!isUnchanged(c.Waiting.Hardware, c.Hardware) && compareHardware(c.Waiting.Hardware, c.Hardware) != same {
		return ""
	}
	return c.Waiting.ApprovedAs
}

// IsReadmitted reports whether the operator has opened a record's name to this very hardware.
func IsReadmitted(record clusterstate.Machine, hardware clusterspec.Hardware, now time.Time) bool {
	return record.OpenTo(now) != "" && compareHardware(record.Hardware, hardware) == same
}

// IsControlPlane reports whether a name is kept for a machine that holds the CA key.
func (p Policy) IsControlPlane(name string, holder Holder) bool {
	row, _ := p.Spec.Inventory.Named(name)
	return row.Role == nodeconfig.ControlPlane || holder.ControlPlaneNode || holder.Record != nil && holder.Record.Role == nodeconfig.ControlPlane
}

// IsRevoked reports whether a name is shut out.
func (p Policy) IsRevoked(name string) bool {
	return p.Revocations.Holds(clusterstate.Subject{Node: name})
}

// WasRevoked reports whether a name is shut out, or ever was.
func (p Policy) WasRevoked(name string) bool {
	_, found := p.Revocations.Find(clusterstate.Subject{Node: name})
	return found
}

// NeedsVouching reports whether a row has restricted labels beyond the worker role.
func NeedsVouching(row clusterspec.Row) bool {
	for key := range row.Labels {
		if label.NeedsVouching(key) {
			return true
		}
	}
	return false
}
