package controlplane

import (
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/firstboot/internal/controlplane/memberserver"
	"imgbuild/internal/api/clusterkeys"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/sys/fileio"
)

// loadKeyring takes the image's keys only on a new machine. One that has run with an earlier release has peers that
// could not read what it would encrypt.
func (s *store) loadKeyring() (err error) {
	if s.keyring, err = clusterkeys.ReadKeyring(s.path(clusterkeys.KeyringPath)); err != nil || s.record.HeldData || !s.keyring.IsEmpty() {
		return err
	}
	seed, err := clusterkeys.ReadKeyring(s.path(clusterkeys.KeyringSeedPath))
	if err != nil {
		return err
	}
	return s.storeKeyring(seed)
}

// storeKeyring adds the keys of next, and encrypts as next does. The API server restarts with them in the next step.
func (s *store) storeKeyring(next clusterkeys.Keyring) error {
	next = next.WithKeysOf(s.keyring)
	if next.Summary().Equal(s.keyring.Summary()) {
		return nil
	}
	if _, err := fileio.Keep(s.path(clusterkeys.KeyringPath), next.Encode(), 0o600); err != nil {
		return err
	}
	s.update(func() { s.keyring, s.keysInForce = next, false })
	return nil
}

// takeKeyringOf has a new member encrypt as the cluster does, whatever its image says.
func (j *joiner) takeKeyringOf(ctx context.Context, host string, sponsor memberapi.Status) error {
	if sponsor.Keys == nil || len(sponsor.Keys.Encryption.IDs) == 0 {
		return j.storeKeyring(clusterkeys.Keyring{})
	}
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	theirs, err := j.memberPort.Keyring(ctx, host)
	if err != nil {
		return fmt.Errorf("cannot get the encryption keys from %s: %w", sponsor.Name, err)
	}
	return j.storeKeyring(theirs)
}

// markEncrypted is for a new cluster, which has never had a plain Secret.
func (m *member) markEncrypted(ctx context.Context) error {
	if _, usersOwn := m.spec.APIServer.Args[clusterkeys.EncryptionFlag]; usersOwn || m.keyring.Current() == "" {
		return nil
	}
	var change metav1.PartialObjectMetadata
	change.Annotations = map[string]string{clusterstate.EncryptedAnnotation: m.keyring.Current()}
	patch, err := json.Marshal(change)
	if err != nil {
		return err
	}
	return m.api.Patch(ctx, clusterstate.FoundingPath, patch)
}

func (p port) keyBackend() memberserver.KeyBackend {
	return memberserver.KeyBackend{
		Keyring:        func() clusterkeys.Keyring { return p.observe().keyring },
		SetKeyring:     p.setKeyring,
		SetAuthorities: p.setAuthorities,
		Purge:          p.purge,
	}
}

func (p port) setKeyring(ctx context.Context, next clusterkeys.Keyring) error {
	return p.interrupt(ctx, func(ctx context.Context) error {
		if err := p.storeKeyring(next); err != nil || p.keysInForce {
			return err
		}
		return p.endpoint.Yield(ctx) // Clients go to the others while the API server restarts.
	})
}

// purge runs in place of a step, so that it does not meet the member's own maintenance.
func (p port) purge(ctx context.Context) error {
	return p.interrupt(ctx, func(ctx context.Context) error { return p.currentMember().maintenance.purge(ctx) })
}
