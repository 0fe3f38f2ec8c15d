// Package need lets a test state what it needs from the machine. What is missing skips the
// test with the reason, or fails it when CI=true.
package need

import (
	"os"
	"testing"

	"imgbuild/internal/testutil/testneed"
)

// Root needs the superuser.
func Root(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		testneed.Missing(t, "the test makes namespaces: run it as root")
	}
}
