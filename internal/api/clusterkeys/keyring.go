// Package clusterkeys is the keys that the control planes of a cluster share. They come from the cluster directory,
// in an image or over the member port, and are never in the API.
package clusterkeys

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"regexp"
	"slices"

	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
)

// Where a control plane keeps an encoded Keyring.
const (
	// KeyringSeedPath is the keyring from the image. Ignition writes it.
	KeyringSeedPath = "/etc/imgbuild/encryption.key"
	// KeyringPath is the keyring in force on this machine. The agent writes it.
	KeyringPath = "/var/lib/imgbuild/encryption.key"
)

// EncryptionFlag is the API server's flag that names its keys. A user who sets it manages the encryption.
const EncryptionFlag = "encryption-provider-config"

const (
	maxKeyringSize = 1 << 20
	keySize        = 32
	blockType      = "SECRETBOX PRIVATE KEY"
	// currentHeader marks the block of the key that encrypts.
	currentHeader = "Encrypts"
)

// Keyring is the keys that encrypt Secrets in etcd. A key is never dropped, because a snapshot may need it.
// The zero value has no keys.
type Keyring struct {
	keys    map[string][]byte
	current string
}

// KeyringSummary describes a Keyring, and holds no secret.
type KeyringSummary struct {
	// IDs are in order.
	IDs []string `json:"ids,omitempty"`
	// Current is the ID of the key that encrypts. While it is empty, the keys only decrypt.
	Current string `json:"current,omitempty"`
}

// Equal reports whether both describe the same Keyring.
func (s KeyringSummary) Equal(other KeyringSummary) bool {
	return s.Current == other.Current && slices.Equal(s.IDs, other.IDs)
}

// NewKeyring returns a keyring with one new key, which encrypts.
func NewKeyring() Keyring {
	key := make([]byte, keySize)
	_, _ = rand.Read(key) // It never fails.
	return Keyring{keys: map[string][]byte{keyID(key): key}, current: keyID(key)}
}

// keyID is stored in front of each Secret that the key has encrypted.
func keyID(key []byte) string { return fmt.Sprintf("imgbuild-%.6x", sha256.Sum256(key)) }

// storedKeyID is how the API server starts such a Secret.
var storedKeyID = regexp.MustCompile(`k8s:enc:secretbox:v1:(imgbuild-[0-9a-f]{12}):`)

// KeyIDsIn returns the ID of a key for each Secret in a piece of etcd's data.
func KeyIDsIn(data []byte) (ids []string) {
	for _, match := range storedKeyID.FindAllSubmatch(data, -1) {
		ids = append(ids, string(match[1]))
	}
	return ids
}

// IsEmpty reports whether the keyring has no key.
func (r Keyring) IsEmpty() bool { return len(r.keys) == 0 }

// Key returns the key with that ID, or nil.
func (r Keyring) Key(id string) []byte { return r.keys[id] }

// Current returns the ID of the key that encrypts, or "".
func (r Keyring) Current() string { return r.current }

// Summary returns what may be shown of the keyring.
func (r Keyring) Summary() KeyringSummary {
	return KeyringSummary{IDs: slices.Sorted(maps.Keys(r.keys)), Current: r.current}
}

// String keeps the keys out of any message that prints a Keyring.
func (r Keyring) String() string { return fmt.Sprint(r.Summary()) }

// WithKeysOf returns a keyring that can also decrypt all that other can.
func (r Keyring) WithKeysOf(other Keyring) Keyring {
	keys := map[string][]byte{}
	maps.Copy(keys, r.keys)
	maps.Copy(keys, other.keys)
	return Keyring{keys: keys, current: r.current}
}

// WithCurrent returns a keyring in which that key encrypts. With an ID that it lacks, none does.
func (r Keyring) WithCurrent(id string) Keyring {
	r.current = ""
	if r.Key(id) != nil {
		r.current = id
	}
	return r
}

// Encode returns the stored form: a PEM block for each key, under its ID.
func (r Keyring) Encode() (text []byte) {
	for _, id := range r.Summary().IDs {
		block := pem.Block{Type: blockType, Bytes: r.keys[id]}
		if id == r.current {
			block.Headers = map[string]string{currentHeader: "yes"}
		}
		text = fmt.Appendf(text, "Encryption key %s\n%s", id, pem.EncodeToMemory(&block))
	}
	return text
}

var errDamagedKeyring = errors.New("it is not a list of encryption keys in PEM form")

// ParseKeyring reads what Encode wrote of a keyring that has a key.
func ParseKeyring(text []byte) (Keyring, error) {
	r := Keyring{keys: map[string][]byte{}}
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		isCurrent := block.Headers[currentHeader] != ""
		if block.Type != blockType || len(block.Bytes) != keySize || isCurrent && r.current != "" {
			return Keyring{}, errDamagedKeyring
		}
		r.keys[keyID(block.Bytes)] = block.Bytes
		if isCurrent {
			r.current = keyID(block.Bytes)
		}
	}
	// pem.Decode passes over a damaged block, whose key would drop out unnoticed.
	if r.IsEmpty() || len(r.keys) != bytes.Count(text, []byte("-----BEGIN")) || len(r.keys) != bytes.Count(text, []byte("-----END")) {
		return Keyring{}, errDamagedKeyring
	}
	return r, nil
}

// ReadKeyring returns the keyring in a file. A missing file is an empty keyring.
func ReadKeyring(path string) (Keyring, error) {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return Keyring{}, nil
	}
	text, err := textfile.Read(path, maxKeyringSize)
	if err != nil {
		return Keyring{}, err
	}
	r, err := ParseKeyring(text)
	if err != nil {
		return r, problem.Problem{File: path, Cause: err.Error(), Remedy: "put a copy of secrets/encryption.key there, from your backup"}
	}
	return r, nil
}
