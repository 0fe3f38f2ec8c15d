package clusterstate

import (
	"cmp"
	"time"
)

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
