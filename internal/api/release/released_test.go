package release

import (
	"bytes"
	"errors"
	"testing"

	"imgbuild/internal/testutil/released"
)

func TestReleasedIndexStillVerifies(t *testing.T) {
	keys, keysErr := ParseKeys(released.Read(t, "cluster/release-keys.pem"))
	index, err := ReadIndex(bytes.NewReader(released.Read(t, "releases/releases.json")))
	if err := errors.Join(keysErr, err); err != nil || len(index.Releases) != 1 {
		t.Fatalf("got %+v, %v", index, err)
	}
	signed := index.Releases[0]
	released.ExpectWhole(t, signed.Statement, signed.Release, signed.Verify(keys...))
}
