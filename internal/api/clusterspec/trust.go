package clusterspec

import (
	"crypto/sha256"
	"fmt"
)

// Trust tells the nodes of a rotation of the cluster's CA. It is zero until the first one.
type Trust struct {
	// CAs is the PEM of all that a node trusts.
	CAs string `json:"cas"`
	// Issuer is the PEM of the CA that a node's certificates must be from. It is empty while either CA may sign.
	Issuer string `json:"issuer,omitempty"`
}

// Digest changes whenever the Trust does. That of the zero value is empty.
func (t Trust) Digest() string {
	if t == (Trust{}) {
		return ""
	}
	return fmt.Sprintf("%.12x", sha256.Sum256([]byte(t.CAs+"\x00"+t.Issuer)))
}
