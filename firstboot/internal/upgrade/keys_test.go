package upgrade

import (
	"crypto/ed25519"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/internal/api/clusterkeys"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/release"
	"imgbuild/pkg/nodeconfig"
)

func TestAControlPlaneWithEncryptedSecretsDoesNotGoBackToAnOSWithoutKeys(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		image := imageOf(nodeconfig.ControlPlane, "1.34.3")
		b := newBox(t, image)
		image.ManagesKeys = true
		second := b.repo.add(image)
		must(t, b.upgrade(Request{}))
		b.expectAtRest(b.settle())

		b.Write(clusterkeys.KeyringPath, string(clusterkeys.NewKeyring().Encode()))
		if err := b.upgrade(Request{Rollback: true}); err == nil || !strings.Contains(err.Error(), "cannot read this cluster's encrypted Secrets") {
			t.Fatalf("got %v", err)
		}
		b.expectAtRest(second.Commit)

		// Between two releases that manage keys, it goes both ways.
		b.repo.add(image)
		must(t, b.upgrade(Request{}))
		b.settle()
		must(t, b.upgrade(Request{Rollback: true}))
		b.settle()
		b.expectAtRest(second.Commit)
	})
}

func TestANodeTakesReleasesOnlyFromTheKeysOfToday(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		image := imageOf(nodeconfig.Worker, "1.34.3")
		b := newBox(t, image)
		machine, oldKey := b.machine(), b.repo.key.Public().(ed25519.PublicKey)
		request := Request{Source: release.Source(b.repo.dir), ReadyTimeout: time.Hour}
		b.repo.add(image)
		fetched, err := machine.fetch(b.ctx, request.Source, wish{})
		must(t, err)

		newKey, private, err := ed25519.GenerateKey(nil)
		must(t, err)
		must(t, machine.FollowKeys(clusterspec.ReleaseKeys{Trusted: []ed25519.PublicKey{newKey}, Revoked: []ed25519.PublicKey{oldKey}}))
		// As after a restore of the cluster.
		must(t, machine.FollowKeys(clusterspec.ReleaseKeys{Trusted: []ed25519.PublicKey{oldKey}}))
		for _, err := range []error{machine.Do(b.ctx, request), machine.install(b.ctx, move{to: fetched.OS(), signed: fetched})} {
			if !strings.Contains(fmt.Sprint(err), "which is revoked") {
				t.Fatalf("with the old key: %v", err)
			}
		}
		if ids := machine.keyIDs(); !slices.Equal(ids, []string{release.KeyID(newKey)}) {
			t.Errorf("it reports the keys %v", ids)
		}

		b.repo.key = private
		next := b.repo.add(image)
		known := b.Read(KeysPath)
		b.Write(KeysPath, "{")
		if err := machine.Do(b.ctx, request); !strings.Contains(fmt.Sprint(err), KeysPath) {
			t.Fatalf("with a damaged file: %v", err)
		}
		b.Write(KeysPath, known)
		must(t, machine.Do(b.ctx, request))
		b.settle()
		b.expectAtRest(next.Commit)
	})
}
