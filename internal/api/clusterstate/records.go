package clusterstate

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"time"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

// Version is the format version of every record.
const Version = 1

// Machine says who holds a node name.
type Machine struct {
	Version int    `json:"version"`
	Name    string `json:"name"`
	// Role is ControlPlane only where the machine wrote the record itself, with the CA key.
	Role nodeconfig.Role `json:"role"`
	// DeviceID is empty for a kubelet that came with a token and did not enrol.
	DeviceID string               `json:"deviceID,omitempty"`
	Hardware clusterspec.Hardware `json:"hardware,omitzero"`
	// Live machines keep nothing, and so have a new device key at each boot.
	Live       bool      `json:"live,omitempty"`
	AdmittedBy Admission `json:"admittedBy"`
	// FleetKeyID is the key that the machine showed, if any.
	FleetKeyID string    `json:"fleetKeyID,omitempty"`
	Admitted   time.Time `json:"admitted"`
	// Readmit is the operator's leave for a new device key to take the name, once.
	Readmit Readmit `json:"readmit,omitempty"`
	// ReadmitExpires ends Readmit. An earlier release stored none, and its readmissions do not end.
	ReadmitExpires time.Time `json:"readmitExpires,omitzero"`

	// From is the address that it last enrolled from.
	From netip.Addr `json:"from,omitzero"`
	// NamedTokenID is the per-machine credential that it has used up, if any.
	NamedTokenID string `json:"namedTokenID,omitempty"`
	// Bootstrap is how its kubelet gets, or got, a first certificate.
	Bootstrap Bootstrap `json:"bootstrap,omitzero"`
	// Inherited says that another machine had the name before. Then only the newest
	// Certificates of this one may ask for more.
	Inherited    bool          `json:"inherited,omitempty"`
	Certificates []Certificate `json:"certificates,omitempty"`
	// Addresses are the addresses of its last serving certificate.
	Addresses []netip.Addr `json:"addresses,omitempty"`
}

// Bootstrap ties a bootstrap token to one key. It holds no secret.
type Bootstrap struct {
	// TokenID and Expires are those of the token that enrolment made.
	TokenID string    `json:"tokenID,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
	// KeyDigest names the first public key that was approved.
	KeyDigest string `json:"keyDigest,omitempty"`
}

// Certificate names a kubelet's client certificate.
type Certificate struct {
	SHA256    string    `json:"sha256"`
	NotBefore time.Time `json:"notBefore"`
}

// Admission is what won a machine its name.
type Admission string

// The ways in.
const (
	ByFleetKey   Admission = "fleet-key"
	ByToken      Admission = "token"
	ByNamedToken Admission = "named-token"
	ByApproval   Admission = "approval"
	ByCAKey      Admission = "ca-key"
	// ByTPM is a machine with a fleet key or a token, and with the TPM that its row names.
	ByTPM Admission = "tpm"
	// ByCertificate is a node that had joined before the cluster kept records.
	ByCertificate Admission = "certificate"
)

// Vouched reports whether an operator chose this very machine. Only then does it get its
// row's restricted labels beyond the worker role.
func (a Admission) Vouched() bool {
	return a == ByNamedToken || a == ByApproval || a == ByCAKey || a == ByTPM
}

// Readmit says which machine may take a name over.
type Readmit string

// The kinds of leave.
const (
	SameHardware Readmit = "same-hardware"
	AnyHardware  Readmit = "any-hardware"
)

// OpenTo says which machine may take the name over at that time. It is empty if none may.
func (m Machine) OpenTo(now time.Time) Readmit {
	if !m.ReadmitExpires.IsZero() && !now.Before(m.ReadmitExpires) {
		return ""
	}
	return m.Readmit
}

// Waiting is a machine that has asked to join and needs an operator.
type Waiting struct {
	Version  int    `json:"version"`
	DeviceID string `json:"deviceID"`
	// Name is the node name that it would get.
	Name     string               `json:"name"`
	Hardware clusterspec.Hardware `json:"hardware,omitzero"`
	Live     bool                 `json:"live,omitempty"`
	// From is the address that it asked from.
	From string `json:"from"`
	// Reason is a sentence with the cause and the remedy.
	Reason    string    `json:"reason"`
	FirstSeen time.Time `json:"firstSeen"`
	LastSeen  time.Time `json:"lastSeen"`
	// OtherFounding says that it runs the pods of another founding of the cluster.
	OtherFounding bool `json:"otherFounding,omitempty"`
	// ApprovedAs is the name that 'imgbuild nodes approve' has given it.
	ApprovedAs string `json:"approvedAs,omitempty"`
}

// Given is what the controller has put on a Node from its row, and so may take off again.
// It is not kept on the Node, where the node could edit it.
type Given struct {
	Version int                `json:"version"`
	Labels  []string           `json:"labels,omitempty"`
	Taints  []nodeconfig.Taint `json:"taints,omitempty"`
}

// Applied is how far the controller has got with manifests/ and the add-ons.
type Applied struct {
	Version    int    `json:"version"`
	SpecDigest string `json:"specDigest"`
	// Problems has a sentence for each object that could not be applied.
	Problems []string `json:"problems,omitempty"`
}

// NodeSettings is the part of the Spec that every node follows. It holds no secret.
type NodeSettings struct {
	Version   int    `json:"version"`
	PodSubnet string `json:"podSubnet"`
	// ServiceSubnet gets a route on each node, which may have no default one.
	ServiceSubnet string `json:"serviceSubnet,omitempty"`
	// MTU is the MTU of pods. Zero follows the uplink.
	MTU           int               `json:"mtu,omitempty"`
	CABundle      string            `json:"caBundle,omitempty"`
	Pools         map[string]string `json:"pools,omitempty"`
	NetworkPolicy bool              `json:"networkPolicy,omitempty"`
	// Registries is the resource version of RegistriesSecret, or empty if there are none.
	Registries  string                  `json:"registries,omitempty"`
	Trust       clusterspec.Trust       `json:"trust,omitzero"`
	ReleaseKeys clusterspec.ReleaseKeys `json:"releaseKeys,omitzero"`

	Hosts clusterspec.Hosts `json:"hosts,omitzero"`
	// Digests is nil if the controller gives no SettingsOrders, and all nodes follow at once.
	Digests PoolDigests `json:"digests,omitempty"`
	// NextEndpoint is set while the site is renumbered.
	NextEndpoint string              `json:"nextEndpoint,omitempty"`
	Images       []clusterspec.Image `json:"images,omitempty"`
	// ImageSources are the addresses of the control planes. At least one has the archives of Images.
	ImageSources []string `json:"imageSources,omitempty"`
}

// Record is any of the stored types.
type Record interface {
	Machine | Waiting | Given | Applied | NodeSettings | Revocations | Rollout | Order | NodeRelease | Users | Outline | BackupStatus
}

// Encode returns a record's stored form. Its Version must be set.
func Encode[R Record](record R) string {
	text, _ := json.Marshal(record) // These types hold nothing that could fail.
	return string(text)
}

// Decode reads what Encode wrote.
func Decode[R Record](text string) (R, error) {
	var record R
	var header struct {
		Version int `json:"version"`
	}
	if json.Unmarshal([]byte(text), &header) == nil && header.Version != Version {
		return record, problem.Errorf("the record has format version %d and this release reads version %d", header.Version, Version).
			WithRemedy("use the release that wrote it")
	}
	if err := json.Unmarshal([]byte(text), &record); err != nil {
		return record, fmt.Errorf("the record is damaged: %w", err)
	}
	return record, nil
}
