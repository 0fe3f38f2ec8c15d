// Package need lets a test state what it needs from the machine. What is missing skips the
// test with the reason, or fails it when CI=true.
package need

import (
	"os"
	"testing"
	"time"

	"imgbuild/internal/testutil/testneed"
)

// Root needs the superuser.
func Root(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		testneed.Missing(t, "the test makes namespaces: run it as root")
	}
}

// Eventually needs check to succeed. timeout only bounds a test that is failing, so make
// it generous.
func Eventually(t testing.TB, timeout time.Duration, what string, check func() error) {
	t.Helper()
	for start := time.Now(); ; time.Sleep(250 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Since(start) > timeout {
			t.Fatalf("waited %s for %s: %v", timeout, what, err)
		}
	}
}
