package clusterspec

import (
	"bytes"
	"crypto/ed25519"
	"slices"
)

// ReleaseKeys tells the nodes of a rotation of the key that signs releases. It is zero until the first one.
// Copies merge in any order, and a revoked key never comes back.
type ReleaseKeys struct {
	Trusted []ed25519.PublicKey `json:"trusted,omitempty"`
	Revoked []ed25519.PublicKey `json:"revoked,omitempty"`
}

// Merge returns all that either revokes, and what either trusts beside that. Both lists are in order.
func (k ReleaseKeys) Merge(other ReleaseKeys) ReleaseKeys {
	merged := ReleaseKeys{Revoked: sortedKeys(slices.Concat(k.Revoked, other.Revoked))}
	for _, key := range sortedKeys(slices.Concat(k.Trusted, other.Trusted)) {
		if !merged.Revokes(key) {
			merged.Trusted = append(merged.Trusted, key)
		}
	}
	return merged
}

// Revokes reports whether a key is revoked.
func (k ReleaseKeys) Revokes(key ed25519.PublicKey) bool {
	return slices.ContainsFunc(k.Revoked, func(revoked ed25519.PublicKey) bool { return revoked.Equal(key) })
}

// Equal is for two results of Merge.
func (k ReleaseKeys) Equal(other ReleaseKeys) bool {
	return slices.EqualFunc(k.Trusted, other.Trusted, sameKey) && slices.EqualFunc(k.Revoked, other.Revoked, sameKey)
}

func sameKey(a, b ed25519.PublicKey) bool { return a.Equal(b) }

func sortedKeys(keys []ed25519.PublicKey) []ed25519.PublicKey {
	slices.SortFunc(keys, func(a, b ed25519.PublicKey) int { return bytes.Compare(a, b) })
	return slices.CompactFunc(keys, sameKey)
}
