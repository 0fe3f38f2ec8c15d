// Package enrol is the protocol of the join URL, by which a machine gets its name and a
// bootstrap kubeconfig.
//
// A request is signed together with keying material of its TLS connection (RFC 9266), and a
// server takes one request on each connection. So a copy is worthless, with no nonce for the
// replicas to share and no clock to trust.
package enrol

import (
	"crypto"
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"encoding/json"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

// The join URL is https://ENDPOINT-HOST:Port/Path, and takes a POST of a Request.
const (
	Port = "10443"
	Path = "/v1/enrol"
	// MaxRequestSize is far above the facts of a machine with a hundred interfaces.
	MaxRequestSize = 16 << 10
)

// FleetKeyPath is where Ignition writes a worker's fleet key, as PKCS #8 PEM.
const FleetKeyPath = "/etc/imgbuild/fleet.key"

// Facts are what a machine says of itself.
type Facts struct {
	// Name is the node name it would like. Its inventory row or an earlier enrolment wins.
	Name     string               `json:"name"`
	Role     nodeconfig.Role      `json:"role"`
	Hardware clusterspec.Hardware `json:"hardware,omitzero"`
	Live     bool                 `json:"live,omitempty"`
	// Founding is the founding that the machine has been a node of, if any.
	Founding string `json:"founding,omitempty"`
	// Token is a bootstrap token from a stick, a file or a URL. It is secret.
	Token string `json:"token,omitempty"`
}

// Request is the body of the POST.
type Request struct {
	// Facts is the JSON of the type, kept as bytes because it is signed.
	Facts  []byte `json:"facts"`
	Device Proof  `json:"device"`
	Fleet  *Proof `json:"fleet,omitempty"`
	// TPM is set if the device key is in one. Device.Key is then its public area.
	TPM *TPMProof `json:"tpm,omitempty"`
}

// Proof shows that the sender holds a private key.
type Proof struct {
	Key       []byte `json:"key"`
	Signature []byte `json:"signature"`
}

// Outcome is the kind of an Answer.
type Outcome string

// The outcomes. A machine asks again after all but the first.
const (
	Admitted Outcome = "admitted"
	// Waiting machines are listed for an operator.
	Waiting Outcome = "waiting"
	Refused Outcome = "refused"
	// Busy is no decision: a limit was reached, or the API is down.
	Busy Outcome = "busy"
)

// Answer is the body of every reply, whatever its HTTP status.
type Answer struct {
	Outcome Outcome `json:"outcome"`
	// Reason is a sentence with the cause and the remedy, unless the machine is admitted.
	Reason string `json:"reason,omitempty"`
	// Remedy repeats the end of Reason, if that is a remedy.
	Remedy string `json:"remedy,omitempty"`

	Name string `json:"name,omitempty"`
	// Kubeconfig is secret, and good for Name until Expires.
	Kubeconfig string    `json:"kubeconfig,omitempty"`
	Expires    time.Time `json:"expires,omitzero"`
	// Taints and Address come from the inventory, so that the Node has them from its start.
	Taints  []nodeconfig.Taint `json:"taints,omitempty"`
	Address netip.Prefix       `json:"address,omitzero"`

	// Challenge answers a TPMProof that lacks its secret.
	Challenge *Challenge `json:"challenge,omitempty"`
	// CAPin is not sent. It is the pin of the CA that the server has proved on the connection. After a rotation,
	// that is the successor of the client's.
	CAPin string `json:"-"`
}

// KeyID names a device key or a fleet key. It is long enough to stand for the key.
func KeyID(key []byte) string {
	sum := sha256.Sum256(key)
	return hex.EncodeToString(sum[:16])
}

// NewRequest signs facts for one connection. device is an Ed25519 key or a TPMKey. fleet may be nil.
func NewRequest(connection *tls.ConnectionState, facts Facts, device crypto.Signer, fleet ed25519.PrivateKey) (Request, error) {
	text, err := json.Marshal(facts)
	if err != nil {
		return Request{}, err
	}
	request := Request{Facts: text}
	if key, inTPM := device.(TPMKey); inTPM {
		request.Device.Key, request.TPM = key.PublicArea(), &TPMProof{EndorsementKey: key.EndorsementKey()}
	} else {
		request.Device.Key = device.Public().(ed25519.PublicKey)
	}
	message, err := request.message(connection)
	if err != nil {
		return Request{}, err
	}
	if fleet != nil {
		request.Fleet = &Proof{Key: fleet.Public().(ed25519.PublicKey), Signature: ed25519.Sign(fleet, message)}
	}
	if request.TPM != nil {
		request.Device.Signature, err = signInTPM(device, message)
	} else {
		request.Device.Signature, err = device.Sign(nil, message, crypto.Hash(0))
	}
	return request, err
}

// ErrBadProof means that a request was not signed for this connection with its keys.
var ErrBadProof = errors.New("the request was not signed for this connection: it is a copy, or a proxy ends TLS in between")

// Verify returns the facts if every proof in the request holds. Whether the keys are
// known is for the caller to find out.
func (r Request) Verify(connection *tls.ConnectionState) (Facts, error) {
	message, err := r.message(connection)
	if err != nil {
		return Facts{}, err
	}
	deviceHolds := r.Device.holds
	if r.TPM != nil {
		deviceHolds = r.Device.holdsForTPM
	}
	if !deviceHolds(message) || r.Fleet != nil && !r.Fleet.holds(message) {
		return Facts{}, ErrBadProof
	}
	var facts Facts
	if json.Unmarshal(r.Facts, &facts) != nil { // The parser's message could quote the token.
		return Facts{}, errors.New("the facts are not valid JSON")
	}
	facts.Hardware.TPM = "" // Only Attest can tell.
	return facts, nil
}

func (p Proof) holds(message []byte) bool {
	return len(p.Key) == ed25519.PublicKeySize && ed25519.Verify(p.Key, message, p.Signature)
}

// message is what both keys sign. Only its last part varies in length.
func (r Request) message(connection *tls.ConnectionState) ([]byte, error) {
	binding, err := connection.ExportKeyingMaterial("EXPORTER-Channel-Binding", nil, 32)
	if r.TPM != nil {
		key := sha256.Sum256(r.Device.Key)
		return slices.Concat([]byte("imgbuild TPM enrolment v1\x00"), binding, key[:], r.Facts), err
	}
	return slices.Concat([]byte("imgbuild enrolment v1\x00"), binding, r.Device.Key, r.Facts), err
}

// Problem returns why the machine is not admitted.
func (a Answer) Problem() error {
	if cause, found := strings.CutSuffix(a.Reason, ": "+a.Remedy); found {
		return problem.New(cause, a.Remedy)
	}
	return errors.New(a.Reason)
}
