package lock

import (
	"path/filepath"
	"testing"

	"imgbuild/internal/testutil/released"
)

func TestReleasedLockOpensWhole(t *testing.T) {
	pinned, err := Read(filepath.Join(released.Copy(t, "."), "imgbuild.lock"))
	released.ExpectWhole(t, released.Read(t, "imgbuild.lock"), pinned, err)
}
