package enrolserver

import (
	"bytes"
	"context"
	"crypto"
	"crypto/ed25519"
	"net/http"
	"os"
	"testing"

	"imgbuild/controller/internal/admission"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/enrol"
	"imgbuild/internal/sys/swtpm"
	"imgbuild/internal/sys/tpm"
	"imgbuild/internal/testutil/testneed"
	"imgbuild/pkg/nodeconfig"
)

// tpmKey shows an endorsement key, which need not be its own TPM's.
type tpmKey struct {
	*tpm.Key
	endorsement []byte
}

func (k tpmKey) EndorsementKey() []byte { return k.endorsement }

func newTPMKey(t *testing.T) tpmKey {
	dir, err := os.MkdirTemp("", "tpm") // A test's own folder is too long for a socket.
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	open := swtpm.TPM(dir).Opener(t.Context())
	key, err := open.Key(bytes.Repeat([]byte{1}, tpm.SeedSize))
	must(t, err)
	endorsement, err := open.EndorsementKey()
	must(t, err)
	return tpmKey{key, endorsement}
}

func TestOnlyTheTPMItselfShowsItsID(t *testing.T) {
	testneed.Programs(t, swtpm.Program)
	client := start(t, func(_ context.Context, claim admission.Claim) (result, error) {
		return result{answer: enrol.Answer{Outcome: enrol.Admitted, Name: claim.Hardware.TPM}}, nil
	}, func(*http.Server) {})
	own, thief := newTPMKey(t), newTPMKey(t)
	id, err := enrol.EndorsementID(own.endorsement)
	must(t, err)
	facts := enrol.Facts{Name: "box", Role: nodeconfig.Worker, Hardware: clusterspec.Hardware{TPM: id}}

	client.Device = own
	if answer, err := client.Enrol(t.Context(), facts); err != nil || answer.Name != id {
		t.Errorf("the TPM gets %+v, %v", answer, err)
	}
	_, plain, _ := ed25519.GenerateKey(nil)
	for name, device := range map[string]crypto.Signer{"another TPM": thief, "another TPM with a copy of the public key": tpmKey{thief.Key, own.endorsement}, "a plain key": plain} {
		client.Device = device
		if answer, _ := client.Enrol(t.Context(), facts); answer.Name == id {
			t.Errorf("%s passes for the TPM", name)
		}
	}
	if bytes.Equal(own.PublicArea(), thief.PublicArea()) {
		t.Error("the seed from a disk gives the same key in another TPM")
	}
}
