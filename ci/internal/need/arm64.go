package need

import (
	"path/filepath"
	"testing"

	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/testutil/testneed"
)

// ARM64 compiles the programs for arm64 images, which 'make build' leaves out until they are asked for.
func ARM64(t testing.TB) {
	t.Helper()
	checkout := filepath.Dir(testneed.Built(t, "go.mod"))
	if !fileio.Exists(checkout, "lib/imgbuild/arm64/imgbuild-controller") {
		Make(t, checkout, "ARCH=arm64", "worker-programs", "controlplane-programs")
	}
}
