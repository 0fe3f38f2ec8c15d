// Package need lets a test state what it needs from the machine. What is missing skips the
// test with the reason, or fails it when CI=true.
package need

import (
	"os"
	"os/exec"
	"testing"
)

// Missing ends a test that cannot run here.
func Missing(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("cannot run, which is a failure with CI=true: "+format, args...)
	}
	t.Skipf(format, args...)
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
	for _, name := range names {
		if _, err := exec.LookPath(name); err != nil {
			Missing(t, "%s is not installed: 'make test' installs it", name)
		}
	}
}
