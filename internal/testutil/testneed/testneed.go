// Package testneed is the one place where a test may skip. What a machine lacks skips the test
// with the reason, or fails it when CI=true, so that a green CI run has run everything.
package testneed

import (
	"os"
	"os/exec"
	"path/filepath"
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

// Programs needs programs on PATH.
func Programs(t testing.TB, names ...string) {
	t.Helper()
	for _, name := range names {
		if _, err := exec.LookPath(name); err != nil {
			Missing(t, "%s is not installed: 'make test' installs it", name)
		}
	}
}

// Built needs a file that "make build" writes, named from the top of the checkout, and
// returns its absolute path.
func Built(t testing.TB, name string) string {
	t.Helper()
	path := filepath.Join(Checkout(t), name)
	if _, err := os.Stat(path); err != nil {
		Missing(t, "%s is not there: run 'make build'", name)
	}
	return path
}

// OutsideData returns the path of other projects' sample files, which lie beside the checkout because
// they are not ours to commit. Without that folder the test skips, also with CI=true.
func OutsideData(t testing.TB, name string) string {
	t.Helper()
	dir := filepath.Join(Checkout(t), "../shared/testdata")
	if _, err := os.Stat(dir); err != nil {
		t.Skip("../shared/testdata is not there")
	}
	path := filepath.Join(dir, name)
	if _, err := os.Stat(path); err != nil {
		Missing(t, "%v", err)
	}
	return path
}

// start is read before any test can change the working directory.
var start, startErr = os.Getwd()

// Checkout returns the top folder of the source tree.
func Checkout(t testing.TB) string {
	t.Helper()
	Must(t, startErr)
	for dir := start; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	t.Fatalf("%s is not in a checkout", start)
	return ""
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
