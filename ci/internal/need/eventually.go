package need

import (
	"testing"
	"time"
)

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
