package csrapprover

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"slices"

	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"imgbuild/controller/internal/admission"
	"imgbuild/controller/internal/tokens"
	"imgbuild/internal/api/clusterstate"
)

// keptCertificates is more than a kubelet has in use at one time.
const keptCertificates = 4

type outcome string

const (
	approved outcome = "approved"
	denied   outcome = "denied"
	pending  outcome = "pending"
)

// verdict is the answer to a request.
type verdict struct {
	outcome outcome
	// reason is one of a few words, and sentence has the cause and the remedy.
	reason, sentence string
	// record must be stored before the CSR is approved. It may be nil, or the same as before.
	record *clusterstate.Machine
}

func approve(reason string, record *clusterstate.Machine) verdict {
	return verdict{outcome: approved, reason: reason, record: record}
}

func deny(reason, format string, args ...any) verdict {
	return verdict{outcome: denied, reason: reason, sentence: fmt.Sprintf(format, args...)}
}

// decideClient answers a request for a client certificate. token is the operator's that made
// it, if one did and it is still good.
func decideClient(policy admission.Policy, r request, holder admission.Holder, token *admission.Token) verdict {
	if _, isNode := r.node(); isNode {
		return decideOwn(policy, r, holder, "renewal")
	}
	switch {
	case policy.IsRevoked(r.name):
		return denyRevoked(r.name)
	case policy.IsControlPlane(r.name, holder):
		return deny("control-plane-name", "%s is a control plane's name, which no token wins: give the machine another name", r.name)
	case slices.Contains(r.groups, tokens.EnrolledGroup) && isShutOut(policy, r.name, holder):
		return denyRevoked(r.name)
	case slices.Contains(r.groups, tokens.EnrolledGroup):
		return decideEnrolled(r, holder)
	case token != nil:
		return decideToken(policy, r, holder, *token)
	}
	return deny("not-a-joiner", "%.100q is neither that node nor a valid token for joining: make one with 'imgbuild cluster token'", r.user)
}

// decideOwn says whether a node speaks for the name that it asks for.
func decideOwn(policy admission.Policy, r request, holder admission.Holder, reason string) verdict {
	record := holder.Record
	switch own, isNode := r.node(); {
	case !isNode || own != r.name:
		return deny("other-name", "%.100q asks for a certificate of %s, which only that node may do", r.user, r.name)
	case isShutOut(policy, r.name, holder):
		return denyRevoked(r.name)
	case record == nil && policy.IsControlPlane(r.name, holder):
		return approve(reason, nil) // Its own controller writes the record.
	case record == nil:
		return approve(reason, new(adopted(policy, r.name)))
	case isGivenAway(policy, *record), record.Inherited && !hasCertificate(*record, r.fingerprint):
		return deny("former-holder", "the name %s has been given to another machine since this certificate was issued: "+
			"install this one anew under another name", r.name)
	}
	return approve(reason, record)
}

// isGivenAway reports whether a name waits for other hardware. If none comes in time, the holder keeps
// the name, unless it has been revoked.
func isGivenAway(policy admission.Policy, record clusterstate.Machine) bool {
	return record.Readmit == clusterstate.AnyHardware && (record.OpenTo(policy.Now) != "" || policy.WasRevoked(record.Name))
}

// adopted is the record of a node that has a certificate and no record.
func adopted(policy admission.Policy, name string) clusterstate.Machine {
	record := policy.NewRecord(name, admission.Holder{}, clusterstate.ByCertificate)
	record.Inherited = false // Its certificate is not on record, and is the only one there is.
	return record
}

// isShutOut also covers a name that was opened to new hardware, while the old still has it.
func isShutOut(policy admission.Policy, name string, holder admission.Holder) bool {
	entry, found := policy.Revocations.Find(clusterstate.Subject{Node: name})
	if !found || !entry.Lifted {
		return found
	}
	if holder.Record == nil { // A restore has lost the record, so the old cannot be told from the new.
		return len(entry.DeviceIDs) > 0
	}
	return slices.Contains(entry.DeviceIDs, holder.Record.HolderID())
}

func denyRevoked(name string) verdict {
	return deny("revoked", "%s is revoked: 'imgbuild nodes readmit %[1]s' lets it back", name)
}

func decideEnrolled(r request, holder admission.Holder) verdict {
	if holder.Record == nil || holder.Record.Bootstrap.TokenID == "" || r.user != bootstrapapi.BootstrapUserPrefix+holder.Record.Bootstrap.TokenID {
		return deny("other-name", "the token was made for another node than %s, or a newer one has replaced it: enrol again", r.name)
	}
	record := *holder.Record
	record.Bootstrap.KeyDigest = cmp.Or(record.Bootstrap.KeyDigest, r.keyDigest)
	if record.Bootstrap.KeyDigest != r.keyDigest {
		return deny("second-key", "another key has used the token of %s: enrol again", r.name)
	}
	return approve("enrolled", &record)
}

// decideToken is for a kubelet that has not enrolled, and so shows no hardware.
func decideToken(policy admission.Policy, r request, holder admission.Holder, token admission.Token) verdict {
	row, _ := policy.Spec.Inventory.Named(r.name)
	before, by := holder.Record, clusterstate.ByToken
	if token.Name != "" {
		by = clusterstate.ByNamedToken
	}
	// The operator's new token for the name stands in for the hardware.
	open := before != nil && (admission.IsOpenToAny(*before, policy.Now) ||
		before.OpenTo(policy.Now) != "" && by.Vouched() && before.NamedTokenID != token.ID)
	switch {
	case token.Name != "" && token.Name != r.name:
		return deny("other-name", "the token is good only for the name %s, not for %s", token.Name, r.name)
	case before != nil && before.Bootstrap.KeyDigest == r.keyDigest && !isShutOut(policy, r.name, holder):
		return approve("retry", nil)
	case row.TPM != "":
		return deny("other-tpm", "the inventory gives the name %s to a TPM, and a token alone shows none: boot that machine from a sealed image", r.name)
	case admission.IsReservedName(policy.Spec, r.name):
		return deny("reserved-name", "the name %s stands for the API server, a Service or an address: give the machine another name", r.name)
	case holder.Taken() && !open && before != nil && before.DeviceID != "":
		return deny("name-taken", "the name %s is taken, and a token alone shows no hardware: give the machine another name, "+
			"or run 'imgbuild nodes readmit %[1]s --new-hardware'", r.name)
	case holder.Taken() && !open:
		return deny("name-taken", "the name %s is taken: give the machine another name, or run 'imgbuild nodes readmit %[1]s' if this is that machine", r.name)
	case admission.NeedsVouching(row) && !by.Vouched():
		return deny("restricted-labels", "the row of %s has restricted labels: use a token from 'imgbuild cluster token --name %[1]s'", r.name)
	}
	record := policy.NewRecord(r.name, holder, by)
	record.Bootstrap.KeyDigest = r.keyDigest
	if by == clusterstate.ByNamedToken {
		record.NamedTokenID = token.ID
	}
	return approve(string(by), &record)
}

func hasCertificate(record clusterstate.Machine, fingerprint string) bool {
	return slices.ContainsFunc(record.Certificates, func(c clusterstate.Certificate) bool { return c.SHA256 == fingerprint })
}

// withCertificate adds a certificate to an inherited record, if it went to the holder: for
// the key that it joined with, or as the renewal of one that did.
func withCertificate(record clusterstate.Machine, asker requester, certificate *x509.Certificate) clusterstate.Machine {
	fingerprint := digest(certificate.Raw)
	holders := digest(certificate.RawSubjectPublicKeyInfo) == record.Bootstrap.KeyDigest || hasCertificate(record, asker.fingerprint)
	if !record.Inherited || certificate.Subject.CommonName != nodePrefix+record.Name || !holders || hasCertificate(record, fingerprint) {
		return record
	}
	// By when they began, which a requester cannot choose. So seeing an old CSR again changes nothing.
	all := append(slices.Clone(record.Certificates), clusterstate.Certificate{SHA256: fingerprint, NotBefore: certificate.NotBefore.UTC()})
	slices.SortStableFunc(all, func(a, b clusterstate.Certificate) int { return a.NotBefore.Compare(b.NotBefore) })
	record.Certificates = all[max(0, len(all)-keptCertificates):]
	return record
}
