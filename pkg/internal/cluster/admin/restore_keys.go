package admin

import (
	"context"
	"fmt"
	"slices"
	"time"

	"imgbuild/internal/api/clusterkeys"
	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/text/problem"
)

// restoreKeys are the directory's encryption keys. They are zero if it has none, or the control planes take none.
type restoreKeys struct {
	keyring clusterkeys.Keyring
	holder  *memberapi.Client
}

// keysForRestore fails unless every Secret of the snapshot can be read afterwards.
func (b Backups) keysForRestore(members []ControlPlane, snapshot *snapshotCheck) (keys restoreKeys, err error) {
	earlier := namesOf(filterControlPlanes(members, func(c ControlPlane) bool { return c.Keys == nil }))
	if len(earlier) > 0 && len(snapshot.keyIDs) > 0 {
		return keys, problem.Errorf("its Secrets are encrypted, and the release on %s cannot read them", some(earlier)).
			WithRemedy("install the control planes from a new image")
	}
	if len(earlier) == 0 && b.directory != nil && b.directory.HasCAKey() {
		if keys.keyring, err = b.directory.Keyring(); err != nil {
			return keys, err
		}
	}
	// The others take their keys from the one that restores.
	known := slices.Concat(keys.keyring.Summary().IDs, keysOf(members[0]).Encryption.IDs)
	for _, id := range unionOfKeys(snapshot.keyIDs, nil) {
		if !slices.Contains(known, id) {
			return keys, problem.Errorf("its Secrets are encrypted with the key %s, which neither the directory nor %s has", id, members[0].Name).
				WithRemedy("give --cluster a directory with a secrets/encryption.key that is not older than the snapshot")
		}
	}
	if !keys.keyring.IsEmpty() {
		keys.holder, err = b.directory.KeyHolder()
	}
	return keys, err
}

// deliver is for control planes that have stopped, so all can begin to encrypt at once.
func (k restoreKeys) deliver(ctx context.Context, members []ControlPlane) error {
	if k.holder == nil {
		return nil
	}
	for _, member := range members {
		keyring := k.keyring
		if id := keysOf(member).Encryption.Current; id != "" && keyring.Key(id) == nil {
			// The directory is behind, and its key may be one that was replaced after a theft.
			err := order(ctx, member, func(ctx context.Context, host string) error {
				theirs, err := k.holder.Keyring(ctx, host)
				keyring = theirs.WithKeysOf(keyring)
				return err
			})
			if err != nil {
				return err
			}
		}
		if err := order(ctx, member, func(ctx context.Context, host string) error { return k.holder.SetKeyring(ctx, host, keyring) }); err != nil {
			return err
		}
	}
	return nil
}

// encryptRestored brings the Secrets of an older snapshot under today's key. The restore is done even if that fails.
func (b Backups) encryptRestored(ctx context.Context, members []ControlPlane, keys restoreKeys, timeout time.Duration) (notes []string) {
	if keys.holder == nil {
		return nil
	}
	id, _ := b.encryptedWith(ctx) // If that is unknown, the work is done again.
	if stored, err := b.readSpec(ctx); err != nil || hasOwnEncryption(stored.Spec) || id == keys.keyring.Current() {
		return nil // The plan that follows reports an API that does not answer.
	}
	if err := (encryption{Fleet: b.Fleet, holder: keys.holder, running: b.askAgain(ctx, members), timeout: timeout}).run(ctx); err != nil {
		notes = append(notes, plain(fmt.Sprintf("Not all Secrets are encrypted yet (%v): run 'imgbuild cluster apply'.", err)))
	}
	return notes
}
