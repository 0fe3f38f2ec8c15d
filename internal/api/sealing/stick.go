package sealing

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"imgbuild/internal/text/problem"
)

// StickSignatureFile is in a stick's top folder or in imgbuild/, beside the files that it covers.
const StickSignatureFile = "imgbuild-signature.json"

const stickVersion = 1

// Stick is what a signed stick's files must be.
type Stick struct {
	// Files has the SHA-256 of each file, by its name in lower case, as FAT may change that.
	Files map[string]string `json:"files"`
	// Expires is zero for a signature that does not.
	Expires time.Time `json:"expires,omitzero"`
}

type signedStick struct {
	Version   int    `json:"version"`
	Statement []byte `json:"statement"`
	Signature []byte `json:"signature"`
}

// NewStick lists files by their names.
func NewStick(files map[string][]byte, expires time.Time) Stick {
	s := Stick{Files: map[string]string{}, Expires: expires}
	for name, data := range files {
		s.Files[strings.ToLower(name)] = fmt.Sprintf("%x", sha256.Sum256(data))
	}
	return s
}

// Sign returns the content of StickSignatureFile.
func (s Stick) Sign(key ed25519.PrivateKey) []byte {
	statement, _ := json.Marshal(s) // Neither type can fail.
	text, _ := json.Marshal(signedStick{stickVersion, statement, Sign(key, ForStick, statement)})
	return append(text, '\n')
}

// StickRemedy is what to do about a stick that a sealed node refuses.
const StickRemedy = "write it with 'imgbuild stick write --cluster', or sign it with 'imgbuild stick sign'"

// OpenStick reads a StickSignatureFile.
func (t Trust) OpenStick(text []byte, now time.Time) (Stick, error) {
	var signed signedStick
	var stick Stick
	if json.Unmarshal(text, &signed) != nil || !t.Verify(ForStick, signed.Statement, signed.Signature) || json.Unmarshal(signed.Statement, &stick) != nil {
		return Stick{}, problem.Errorf("it is not signed with this node's sealing key %s", t.KeyID).WithRemedy(StickRemedy)
	}
	if !stick.Expires.IsZero() && now.After(stick.Expires) {
		return Stick{}, problem.Errorf("its signature expired on %s", stick.Expires.UTC().Format(time.RFC3339)).WithRemedy(StickRemedy)
	}
	return stick, nil
}
