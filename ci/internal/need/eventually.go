package need

import (
	"testing"
	"time"
)

// Eventually needs check to succeed. patience only bounds a test that is failing, so make
// it generous.
func Eventually(t testing.TB, patience time.Duration, what string, check func() error) {
	t.Helper()
	for start := time.Now(); ; time.Sleep(250 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Since(start) > patience {
			t.Fatalf("waited %s for %s: %v", patience, what, err)
		}
	}
}
