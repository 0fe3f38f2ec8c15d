package upgrade

import (
	"strings"
	"testing"

	"imgbuild/internal/api/clusterkeys"
	"imgbuild/pkg/nodeconfig"
)

func TestAControlPlaneWithEncryptedSecretsDoesNotGoBackToAnOSWithoutKeys(t *testing.T) {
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
}
