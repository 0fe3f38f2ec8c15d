// Package sealing is the contract between the holder of a sealing key and the machines that boot its images:
// what they trust, how settings are signed for them, and how they make a recovery key.
package sealing

import (
	"crypto/ed25519"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"

	"imgbuild/internal/sys/jsonfile"
)

// Trust is the public half of a sealing key. It is inside the signed boot image.
type Trust struct {
	// KeyID names the sealing key.
	KeyID string `json:"keyID"`
	// Settings verifies configs, orders and sticks.
	Settings ed25519.PublicKey `json:"settings"`
	// Recovery is the X25519 key that recovery keys are encrypted to.
	Recovery []byte `json:"recovery"`
}

// StatePath holds a State. The initramfs writes it on a sealed machine only.
const StatePath = "/run/imgbuild/sealed.json"

// State is what the running system knows of its sealed boot.
type State struct {
	Trust
	// Commit is that of the OS which the boot image belongs to.
	Commit string `json:"commit"`
	// RecoveryCode is empty on a machine that runs live.
	RecoveryCode string `json:"recoveryCode,omitempty"`
}

// Load returns nil on a machine that is not sealed.
func Load(root string) (*State, error) {
	var state State
	err := jsonfile.Read(filepath.Join(root, StatePath), &state)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return &state, err
}

// Purpose keeps a signature of one kind from passing for another.
type Purpose string

// The purposes.
const (
	ForConfig Purpose = "imgbuild config\x00"
	ForOrder  Purpose = "imgbuild order\x00"
	ForStick  Purpose = "imgbuild stick\x00"
)

// Sign signs a message with the settings key.
func Sign(key ed25519.PrivateKey, purpose Purpose, message []byte) []byte {
	return ed25519.Sign(key, slices.Concat([]byte(purpose), message))
}

// Verify reports whether the sealing key has signed the message.
func (t Trust) Verify(purpose Purpose, message, signature []byte) bool {
	return len(t.Settings) == ed25519.PublicKeySize && ed25519.Verify(t.Settings, slices.Concat([]byte(purpose), message), signature)
}
