package clusterstate

import (
	"cmp"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"slices"
	"time"

	"imgbuild/internal/api/clusterspec"
)

// Where a control plane keeps Revocations outside etcd, so that a restore cannot undo them.
const (
	// RevocationsSeedPath holds the revocations from the image. Ignition writes it.
	RevocationsSeedPath = "/etc/imgbuild/revocations.json"
	// RevocationsPath is the machine's copy of those in the API.
	RevocationsPath = "/var/lib/imgbuild/revocations.json"
)

// Revocations is a ledger with copies in the API, on each control plane and in the cluster
// directory. Entries are never removed, so copies merge in any order.
type Revocations struct {
	Version int          `json:"version"`
	Entries []Revocation `json:"entries,omitempty"`
	// Certificates and Users are apart from Entries, since an earlier release would merge unknown subjects into one.
	Certificates []RevokedCertificate `json:"certificates,omitempty"`
	Users        []RevokedUser        `json:"users,omitempty"`
}

// RevokedCertificate is a client certificate that is denied for good.
type RevokedCertificate struct {
	// SHA256 is its Fingerprint.
	SHA256 string `json:"sha256"`
	// ReplacedBy is the admin certificate that took its place, which the next rotation revokes.
	ReplacedBy string    `json:"replacedBy,omitempty"`
	Time       time.Time `json:"time"`
}

// Fingerprint names a certificate as the API server does.
func Fingerprint(certificate *x509.Certificate) string {
	sum := sha256.Sum256(certificate.Raw)
	return hex.EncodeToString(sum[:])
}

// HoldsCertificate reports whether the certificate with that fingerprint is revoked.
func (r Revocations) HoldsCertificate(fingerprint string) bool {
	return slices.ContainsFunc(r.Certificates, func(c RevokedCertificate) bool { return c.SHA256 == fingerprint })
}

// IsEmpty reports whether nothing has ever been revoked.
func (r Revocations) IsEmpty() bool { return len(r.Entries)+len(r.Certificates)+len(r.Users) == 0 }

// Subject is what is revoked: a machine by its node name, or a fleet key by its ID.
type Subject struct {
	Node     string `json:"node,omitempty"`
	FleetKey string `json:"fleetKey,omitempty"`
}

// Revocation is the last word on one Subject.
type Revocation struct {
	Subject
	// DeviceIDs are the keys that held the name when it was revoked. Lifting frees the
	// name and the hardware, and these stay shut out unless it clears them. A machine
	// without a device key is added by its HolderID when it is replaced.
	DeviceIDs []string             `json:"deviceIDs,omitempty"`
	Hardware  clusterspec.Hardware `json:"hardware,omitzero"`
	Lifted    bool                 `json:"lifted,omitempty"`
	// Change counts the changes to this entry. It orders them, since clocks differ.
	Change int       `json:"change"`
	Time   time.Time `json:"time"`
}

// Find returns the entry for a subject, lifted or not.
func (r Revocations) Find(subject Subject) (Revocation, bool) {
	if i := slices.IndexFunc(r.Entries, func(e Revocation) bool { return e.Subject == subject }); i >= 0 {
		return r.Entries[i], true
	}
	return Revocation{}, false
}

// Holds reports whether a subject is shut out now.
func (r Revocations) Holds(subject Subject) bool {
	entry, found := r.Find(subject)
	return found && !entry.Lifted
}

// With returns the ledger with entry as the next change for its subject.
func (r Revocations) With(entry Revocation) Revocations {
	last, _ := r.Find(entry.Subject)
	entry.Change = last.Change + 1
	return r.Merge(Revocations{Entries: []Revocation{entry}})
}

// Merge returns the later entry for each subject. Of two rivals, the one that shuts out wins.
func (r Revocations) Merge(other Revocations) Revocations {
	lifted := func(e Revocation) int {
		if e.Lifted {
			return 1
		}
		return 0
	}
	entries := slices.Concat(r.Entries, other.Entries)
	slices.SortFunc(entries, func(a, b Revocation) int {
		return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.FleetKey, b.FleetKey),
			cmp.Compare(b.Change, a.Change), cmp.Compare(lifted(a), lifted(b)), b.Time.Compare(a.Time))
	})
	entries = slices.CompactFunc(entries, func(a, b Revocation) bool { return a.Subject == b.Subject })
	return Revocations{
		Version: Version, Entries: entries, Certificates: mergeCertificates(r.Certificates, other.Certificates), Users: mergeUsers(r.Users, other.Users),
	}
}

// mergeCertificates keeps both entries of a certificate that two admins have replaced at the same time.
func mergeCertificates(some, others []RevokedCertificate) []RevokedCertificate {
	all := slices.Concat(some, others)
	slices.SortFunc(all, func(a, b RevokedCertificate) int {
		return cmp.Or(cmp.Compare(a.SHA256, b.SHA256), cmp.Compare(a.ReplacedBy, b.ReplacedBy), a.Time.Compare(b.Time))
	})
	return slices.CompactFunc(all, func(a, b RevokedCertificate) bool { return a.SHA256 == b.SHA256 && a.ReplacedBy == b.ReplacedBy })
}

// The reasons that an API server gives when it denies a revoked credential. A node's agent looks
// for the first two in its errors, so their text must not change.
const (
	RevokedNodeReason        = "this node is revoked"
	ReplacedNodeReason       = "this certificate is not one of the machine that has the node name now"
	RevokedCertificateReason = "this certificate is revoked: get the new secrets/admin.kubeconfig from whoever ran 'imgbuild cluster rotate-admin'"
)

// DenialPort is on the loopback of each control plane. The API server gets those reasons there, from the agent.
const DenialPort = "10446"

// HoldersPath is where the controller of a control plane writes Holders for the agent.
const HoldersPath = "/var/lib/imgbuild/holders.json"

// Holders has the node names that another machine has had before. The certificates of that
// machine are not known, so the API server denies all but those listed here.
type Holders struct {
	Version int `json:"version"`
	// Certificates maps a node name to SHA-256 fingerprints. An empty list denies every certificate.
	Certificates map[string][]string `json:"certificates"`
}

// HolderID tells the machine of a record from others that have had its name. It is the device
// key's ID, unless the machine has never enrolled.
func (m Machine) HolderID() string {
	return cmp.Or(m.DeviceID, m.Bootstrap.KeyDigest, "admitted-"+m.Admitted.UTC().Format(time.RFC3339))
}
