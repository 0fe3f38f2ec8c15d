package state

import (
	"testing"

	"imgbuild/internal/testutil/released"
)

func TestReleasedStateOpensWhole(t *testing.T) {
	for _, role := range []string{"worker", "controlplane"} {
		state, err := Load(released.Copy(t, role))
		released.ExpectWhole(t, released.Read(t, role+Path), state, err)
	}
}
