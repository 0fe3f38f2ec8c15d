package controlplane

import (
	"context"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"

	"imgbuild/firstboot/internal/controlplane/kubeadm"
	"imgbuild/internal/api/clusterkeys"
	"imgbuild/internal/sys/fileio"
)

func (p fakePeers) Keyring(_ context.Context, host string) (clusterkeys.Keyring, error) {
	peer, err := p.reach(host)
	if err != nil {
		return clusterkeys.Keyring{}, err
	}
	return peer.keyBackend().Keyring(), nil
}

func (m *machine) seed(keyring clusterkeys.Keyring) *machine {
	_, err := fileio.Keep(filepath.Join(m.root, clusterkeys.KeyringSeedPath), keyring.Encode(), 0o600)
	must(m.t, err)
	return m
}

func (w *world) awaitEncrypting(id string) {
	w.t.Helper()
	w.await("every API server to encrypt with "+id, func() bool {
		return !slices.ContainsFunc(w.machines, func(m *machine) bool {
			return !m.serves() || m.pods[kubeadm.APIServer].Keyring.Current() != id || !m.supervisor.observe().keysInForce
		})
	})
}

func TestANewMemberEncryptsAsTheClusterDoesWhateverItsImageHas(t *testing.T) {
	for name, first := range map[string]clusterkeys.Keyring{"with a key": clusterkeys.NewKeyring(), "without one": {}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w, spec := &world{t: t}, clusterOf(planes...)
				founder := w.add(planes[0], spec)
				if !first.IsEmpty() {
					founder.seed(first)
				}
				founder.boot()
				w.add(planes[1], spec).boot()
				w.add(planes[2], spec).seed(clusterkeys.NewKeyring()).boot()
				w.awaitServing(spec)
				w.awaitEncrypting(first.Current())
			})
		})
	}
}

func TestAMemberTakesKeysOnlyByOrderAndDropsNone(t *testing.T) {
	first, second := clusterkeys.NewKeyring(), clusterkeys.NewKeyring()
	withFaults(t, func(w *world) {
		w.start(planes[0])
		w.awaitServing(clusterOf(planes[0]))
		// As after an upgrade from a release that passed over the image's key.
		w.machines[0].seed(clusterkeys.NewKeyring()).boot()
		w.awaitEncrypting("")
	}, func(w *world) {
		m := w.machines[0]
		for _, keyring := range []clusterkeys.Keyring{first, second} {
			m.order(func(ctx context.Context, p port) error { return p.setKeyring(ctx, keyring) })
			w.awaitEncrypting(keyring.Current())
		}
		if stored, err := clusterkeys.ReadKeyring(filepath.Join(m.root, clusterkeys.KeyringPath)); err != nil || !stored.Summary().Equal(second.WithKeysOf(first).Summary()) {
			w.t.Errorf("after a fault of %q it has stored %v (%v)", w.fault, stored, err)
		}
	})
}
