// Package netbootapi is the contract between 'imgbuild serve' and the initramfs of a machine that
// it has booted. It runs over plain HTTP, so all that is secret is sealed to a key that the
// machine makes at each boot.
package netbootapi

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"filippo.io/age"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/pkg/nodeconfig"
)

// The routes. Both take a POST of JSON.
const (
	ClaimPath  = "/v1/claim"
	ReportPath = "/v1/report"
)

// ServerHeader is on every answer, and tells 'imgbuild serve' from a plain web server.
const ServerHeader = "Imgbuild-Serve"

// ImagePath is the folder of a commit's PXE image on the server.
func ImagePath(commit string) string { return "/images/" + commit + "/" }

// Claim asks what the machine is to do.
type Claim struct {
	Hardware clusterspec.Hardware `json:"hardware"`
	// Commit is the commit of the image that it has booted.
	Commit string `json:"commit"`
	// Key is an X25519 recipient of age.
	Key string `json:"key"`
	// HasSystem says that a disk holds a system of imgbuild's that has run.
	HasSystem bool `json:"hasSystem,omitempty"`
}

// Verdict is the kind of an Answer.
type Verdict string

// The verdicts.
const (
	// Wait means to ask again in a few seconds.
	Wait Verdict = "wait"
	// Restart sends the machine back to its boot loader, which will be told something else.
	Restart Verdict = "restart"
	Go      Verdict = "go"
)

// Answer is the server's word on a Claim.
type Answer struct {
	Verdict Verdict `json:"verdict"`
	// Message is for the console.
	Message string `json:"message,omitempty"`
	// Order is sealed.
	Order []byte `json:"order,omitempty"`
	// Signature is that of Order by the sealing key, for a machine that has booted a signed image.
	Signature []byte `json:"signature,omitempty"`
}

// Order is all that a machine needs.
type Order struct {
	Name string `json:"name"`
	// Ticket goes with the machine's reports.
	Ticket string `json:"ticket"`
	// Install is the zero value for a machine that is to run live.
	Install nodeconfig.Install `json:"install,omitzero"`
	// Installation stays the same until the operator asks for another.
	Installation string `json:"installation,omitempty"`
	// Replace allows a disk that holds any system of imgbuild's.
	Replace  bool   `json:"replace,omitempty"`
	Ignition []byte `json:"ignition"`
}

// Progress is the kind of a Report.
type Progress string

// The kinds. Done means installed, or about to run live.
const (
	Working Progress = "working"
	Done    Progress = "done"
	Failed  Progress = "failed"
)

// Report says how far an Order has come.
type Report struct {
	Name     string   `json:"name"`
	Ticket   string   `json:"ticket"`
	Progress Progress `json:"progress"`
	Message  string   `json:"message,omitempty"`
}

// Fingerprint is what an operator compares. It has 80 bits, as the key is there for all on
// the LAN to see, and a shorter one could be matched by trial.
func Fingerprint(key string) string {
	sum := sha256.Sum256([]byte(key))
	return fmt.Sprintf("%x-%x-%x-%x-%x", sum[0:2], sum[2:4], sum[4:6], sum[6:8], sum[8:10])
}

// CheckKey refuses what no Order can be sealed to.
func CheckKey(key string) error {
	_, err := age.ParseX25519Recipient(key)
	return err
}

// Seal encrypts the order to a Claim's key.
func (o Order) Seal(key string) ([]byte, error) {
	recipient, err := age.ParseX25519Recipient(key)
	if err != nil {
		return nil, err
	}
	var sealed bytes.Buffer
	plain, err := age.Encrypt(&sealed, recipient)
	if err != nil {
		return nil, err
	}
	err = errors.Join(json.NewEncoder(plain).Encode(o), plain.Close())
	return sealed.Bytes(), err
}

// Open is the reverse of Seal.
func Open(sealed []byte, key *age.X25519Identity) (order Order, err error) {
	plain, err := age.Decrypt(bytes.NewReader(sealed), key)
	if err != nil {
		return order, err
	}
	text, err := io.ReadAll(plain) // Only the end tells that nothing was changed.
	if err == nil && json.Unmarshal(text, &order) != nil {
		err = errors.New("the server's order is not valid JSON")
	}
	return order, err
}
