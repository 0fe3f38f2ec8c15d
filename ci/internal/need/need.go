// Package need lets a test state what it needs from the machine. What is missing skips the
// test with the reason, or fails it when CI=true.
package need

import (
	"os"
	"testing"

	"imgbuild/internal/testutil/testneed"
)

// Missing ends a test that cannot run here.
func Missing(t testing.TB, format string, args ...any) {
	t.Helper()
	testneed.Missing(t, format, args...)
}

// Root needs the superuser.
func Root(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Missing(t, "the test makes namespaces: run it as root")
	}
}

// Programs needs programs on PATH.
func Programs(t testing.TB, names ...string) {
	t.Helper()
	testneed.Programs(t, names...)
}
