// Package envelope encrypts files that only control planes and the cluster directory may read or make. They are age
// files, whose passphrase is derived from the cluster's keys.
package envelope

import (
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"slices"

	"filippo.io/age"

	"imgbuild/internal/api/clusterkeys"
	"imgbuild/internal/api/clustertls"
)

// workFactor is low, since a passphrase has 256 random bits.
const workFactor = 10

// Magic starts every envelope.
const Magic = "age-encryption.org/v1\n"

// ErrOtherKey means that none of the keys opens an envelope.
var ErrOtherKey = errors.New("it is encrypted with a key that is not here")

// Keys open envelopes. The first also seals them.
type Keys struct{ passphrases []string }

// KeysOf returns the keys for one purpose. Those of the keyring go first, because a rotation drops the CA key and keeps them.
func KeysOf(purpose string, authority *clustertls.Authority, keyring clusterkeys.Keyring) (keys Keys, err error) {
	for _, id := range keyring.Summary().IDs {
		key, err := hkdf.Key(sha256.New, keyring.Key(id), nil, purpose, sha256.Size)
		if err != nil {
			return Keys{}, err
		}
		place := len(keys.passphrases)
		if id == keyring.Current() {
			place = 0
		}
		keys.passphrases = slices.Insert(keys.passphrases, place, hex.EncodeToString(key))
	}
	key, err := authority.SharedKey(purpose)
	keys.passphrases = append(keys.passphrases, hex.EncodeToString(key))
	return keys, err
}

// Seal returns a writer that encrypts into out. The envelope is whole once that is closed.
func (k Keys) Seal(out io.Writer) (io.WriteCloser, error) {
	recipient, err := age.NewScryptRecipient(k.passphrases[0])
	if err != nil {
		return nil, err
	}
	recipient.SetWorkFactor(workFactor)
	return age.Encrypt(out, recipient)
}

// Open returns the content. Reading it fails at the first part that has been changed.
func (k Keys) Open(in io.Reader) (io.Reader, error) {
	var identities []age.Identity
	for _, passphrase := range k.passphrases {
		identity, err := age.NewScryptIdentity(passphrase)
		if err != nil {
			return nil, err
		}
		identity.SetMaxWorkFactor(workFactor)
		identities = append(identities, identity)
	}
	content, err := age.Decrypt(in, identities...)
	if _, noMatch := errors.AsType[*age.NoIdentityMatchError](err); noMatch {
		return nil, ErrOtherKey
	}
	return content, err
}

// KeysOnNode is KeysOf with a control plane's present keyring.
func KeysOnNode(purpose string, authority *clustertls.Authority) (Keys, error) {
	keyring, err := clusterkeys.ReadKeyring(clusterkeys.KeyringPath)
	if err != nil {
		return Keys{}, err
	}
	return KeysOf(purpose, authority, keyring)
}
