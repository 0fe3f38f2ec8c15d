package status

import (
	"testing"

	"imgbuild/internal/testutil/released"
)

func TestReleasedStatusOpensWhole(t *testing.T) {
	status, err := Read(released.Copy(t, "worker"))
	released.ExpectWhole(t, released.Read(t, "worker"+Path), status, err)
}
