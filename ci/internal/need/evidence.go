package need

import (
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"imgbuild/internal/testutil/testneed"
)

// Evidence returns a path for what a failed test has gathered, which outlasts the test.
func Evidence(t testing.TB, name string) string {
	t.Helper()
	dir := filepath.Join(testneed.Checkout(t), "out", "evidence", url.PathEscape(t.Name()))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		t.Log(err)
	}
	_ = os.Remove(filepath.Join(dir, name)) // An earlier run's is of another cluster, and would not be replaced.
	t.Logf("gathering into %s", filepath.Join(dir, name))
	return filepath.Join(dir, name)
}

// Keep writes text as Evidence.
func Keep(t testing.TB, name, text string) {
	t.Helper()
	if err := os.WriteFile(Evidence(t, name), []byte(text), 0o644); err != nil {
		t.Log(err)
	}
}
