// Package memberapi is the protocol of the member port, on which the agent of each control
// plane answers its peers and the operator. It works while etcd and the API server do not.
//
// It is HTTPS with a certificate on both sides. The server's is of clustertls.ControlPlanes,
// with the node's name as its common name. A client's is of that organisation, of
// clustertls.Admins or of clustertls.Masters, and is not revoked. A viewer may ask for the
// Status, and a kubelet for backups and images. A failure is a status of 400 or more, with a sentence of plain text.
package memberapi

import (
	"time"

	"imgbuild/internal/api/clusterstate"
)

// Port is the same on every control plane.
const Port = "10444"

// The routes, as patterns for http.ServeMux.
const (
	// RouteStatus returns a Status.
	RouteStatus = "GET /v1/status"
	// RouteSpec returns the encoded clusterspec.Spec that is in force.
	RouteSpec = "GET /v1/spec"
	// RouteFirstSpec takes an encoded clusterspec.Spec, as a JSON string. It is only for a machine that AwaitsSettings.
	RouteFirstSpec = "PUT /v1/spec"
	// RouteRevocations returns the machine's own copy of the clusterstate.Revocations.
	RouteRevocations = "GET /v1/revocations"
	// RouteAddRevocations takes clusterstate.Revocations, and returns once the machine's API server denies them.
	RouteAddRevocations = "POST /v1/revocations"
	// RouteFound orders a waiting machine to found the cluster without its silent peers.
	RouteFound = "POST /v1/found"
	// RouteRemoveMember takes a Removal.
	RouteRemoveMember = "POST /v1/remove-member"
	// RouteSnapshot returns etcd's snapshot, which ends in the SHA-256 of what is before.
	RouteSnapshot = "GET /v1/snapshot"

	// A restore is three steps, and may be begun again at any point.

	// RouteStageSnapshot takes a snapshot, checks it and keeps it. Nothing else changes.
	RouteStageSnapshot = "PUT /v1/restore/snapshot"
	// RouteStop returns once etcd, the API server and the controller have stopped. They
	// stay so, also over a reboot, until RouteRestore.
	RouteStop = "POST /v1/restore/stop"
	// RouteRestore takes a Restore, and returns once the order is safely stored.
	RouteRestore = "POST /v1/restore"
)

// Phase is where a control plane stands.
type Phase string

// The phases.
const (
	// Waiting machines have no etcd data, and can neither found nor join yet.
	Waiting  Phase = "waiting"
	Founding Phase = "founding"
	Joining  Phase = "joining"
	// Member machines have etcd data and run with it, with or without a quorum.
	Member  Phase = "member"
	Stopped Phase = "stopped"
	// Removed machines have data of a cluster that no longer counts them.
	Removed Phase = "removed"
)

// Status is what a control plane says of itself.
type Status struct {
	Name  string `json:"name"`
	Phase Phase  `json:"phase"`
	// Message says what it is doing, or for whom it waits.
	Message string `json:"message,omitempty"`
	// HeldData is true from the moment that it first sets out to run etcd, for ever.
	HeldData bool `json:"heldData"`
	// Listed are the names of the control planes in its inventory, in order.
	Listed []string `json:"listed,omitempty"`
	// Kubernetes is the version of its static pods.
	Kubernetes string `json:"kubernetes,omitempty"`
	// Serving is true while its API server is ready.
	Serving       bool `json:"serving"`
	HoldsEndpoint bool `json:"holdsEndpoint,omitempty"`
	// SpecDigest is the digest of the last Spec that it has dealt with, and SpecProblem says why
	// it had to roll that one back.
	SpecDigest  string `json:"specDigest,omitempty"`
	SpecProblem string `json:"specProblem,omitempty"`
	// HasAddOns is false for a release that knows nothing of the Spec's add-ons, addresses, registries, parts and removals.
	HasAddOns bool `json:"hasAddOns,omitempty"`
	// LimitsAccess is false for a release that knows nothing of users, Pod Security, the audit log and TPMs.
	LimitsAccess bool `json:"limitsAccess,omitempty"`
	// TakesOrders is false for a release that knows nothing of node settings, backups, renumbering and edits on sticks.
	TakesOrders bool `json:"takesOrders,omitempty"`
	// AwaitsSettings is true if it has never served, and SpecProblem keeps it from starting.
	AwaitsSettings bool `json:"awaitsSettings,omitempty"`
	// ClusterID is etcd's, once it has run. Each founding and each restore makes a new one.
	ClusterID string `json:"clusterID,omitempty"`
	// Foundings are the IDs of the founding whose data it has, and then of those that restores have replaced.
	Foundings []string `json:"foundings,omitempty"`
	// Restored is zero for a cluster that was never restored, and rises with each restore.
	Restored int64 `json:"restored,omitempty"`
	// Etcd lists the members as its own etcd knows them.
	Etcd         []EtcdMember  `json:"etcd,omitempty"`
	Certificates []Certificate `json:"certificates,omitempty"`
	// Keys is nil for a release that cannot encrypt Secrets or change its keys.
	Keys *Keys `json:"keys,omitempty"`
	// Problems has a sentence for each thing that needs an operator although it may still serve, such as a full disk.
	Problems []string `json:"problems,omitempty"`
}

// EtcdMember is one member of etcd.
type EtcdMember struct {
	Name    string `json:"name"`
	PeerURL string `json:"peerURL"`
	Learner bool   `json:"learner,omitempty"`
	Leader  bool   `json:"leader,omitempty"`
}

// Certificate is a certificate that the control plane depends on.
type Certificate struct {
	Name    string    `json:"name"`
	Expires time.Time `json:"expires"`
}

// Removal takes a member out of etcd. It is refused where it would cost the quorum.
type Removal struct {
	Name string `json:"name"`
}

// Restore has a stopped machine set its etcd data aside and start again.
type Restore struct {
	// From names the machine with the staged snapshot. It starts alone, and the others join it.
	From string `json:"from"`
	// Revocations are the revocations of all machines and of the cluster directory, merged. They are
	// in force before the controller serves again.
	Revocations clusterstate.Revocations `json:"revocations"`
	// Time is the operator's time, in Unix seconds. It orders the restores of a machine whose clock is behind.
	Time int64 `json:"time,omitempty"`
}
