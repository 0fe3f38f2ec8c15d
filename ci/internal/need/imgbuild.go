package need

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"imgbuild/internal/testutil/testneed"
)

// Imgbuild needs bin/imgbuild and returns its path.
func Imgbuild(t testing.TB) string {
	t.Helper()
	return testneed.Built(t, "bin/imgbuild")
}

// Run runs imgbuild, which must succeed, and returns its standard output. It uses the
// user's own cache, so tests share what is slow to build.
func Run(t testing.TB, args ...string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), Imgbuild(t), args...)
	command.Env = append(os.Environ(), "IMGBUILD_CLUSTER=") // the user's own cluster stays out of it
	return Output(t, command)
}

// Build builds an image in a directory that goes with the test, and returns its path.
func Build(t testing.TB, role, format string, flags ...string) string {
	t.Helper()
	dir := t.TempDir()
	Run(t, slices.Concat([]string{"build", "--role", role, "--format", format, "-o", dir}, flags)...)
	if slices.Contains(flags, "--arch=arm64") {
		role += "-arm64"
	}
	return filepath.Join(dir, role+"."+format)
}

// Cluster makes a cluster directory that goes with the test.
func Cluster(t testing.TB, endpoint string, flags ...string) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "test")
	Run(t, slices.Concat([]string{"cluster", "init", dir, "--endpoint", endpoint}, flags)...)
	return dir
}

// Output runs a command that must succeed and returns its standard output.
func Output(t testing.TB, command *exec.Cmd) string {
	t.Helper()
	var stdout, stderr bytes.Buffer
	command.Stdout, command.Stderr = &stdout, &stderr
	if err := command.Run(); err != nil {
		t.Fatalf("%s: %v\n%s%s", command, err, &stdout, &stderr)
	}
	return stdout.String()
}

// Checkout copies a cluster directory as git would, without secrets/. A worker that is built
// from the copy is pinned to the cluster, and has no fleet key.
func Checkout(t testing.TB, clusterDir string) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), filepath.Base(clusterDir))
	testneed.Must(t, errors.Join(os.CopyFS(dir, os.DirFS(clusterDir)), os.RemoveAll(filepath.Join(dir, "secrets"))))
	return dir
}
