//go:build integration

package builder

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/ci/internal/need"
)

func offline(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	return exec.CommandContext(t.Context(), "unshare", append([]string{"--net", need.Imgbuild(t)}, args...)...)
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return data
}

func TestLockServesBothRolesAndNoOtherBlueprint(t *testing.T) {
	need.Root(t)
	lock, out := filepath.Join(t.TempDir(), "test.lock"), t.TempDir()
	wantFailure(t, build(t, out, "--lock", lock, "--frozen"), "test.lock: there is no such lock")
	need.Run(t, "lock", "--lock", lock)
	if bytes.Contains(readFile(t, lock), []byte("://")) {
		t.Error("the lock holds an address")
	}
	for _, role := range []string{"worker", "controlplane"} {
		need.Output(t, offline(t, "build", "--role", role, "--lock", lock, "--frozen", "-o", out))
	}
	wantFailure(t, build(t, out, "--lock", lock, "--blueprint", writeBlueprint(t, "[[packages]]\nname = 'jq'\n")), "imgbuild lock --update")
}

// withoutControlPlaneSet returns a lock as releases without keepalived wrote it.
func withoutControlPlaneSet(t *testing.T, path string) []byte {
	t.Helper()
	var lock, sets map[string]json.RawMessage
	must(t, json.Unmarshal(readFile(t, path), &lock))
	must(t, json.Unmarshal(lock["debian"], &sets))
	if !bytes.Contains(sets["controlPlane"], []byte(`"keepalived"`)) {
		t.Fatalf("%s does not pin keepalived", path)
	}
	delete(sets, "controlPlane")
	var err error
	lock["debian"], err = json.Marshal(sets)
	must(t, err)
	text, err := json.Marshal(lock)
	must(t, err)
	return text
}

func TestEarlierLockKeepsItsPinsAndGainsWhatIsMissing(t *testing.T) {
	need.Root(t)
	lock, out := filepath.Join(t.TempDir(), "test.lock"), t.TempDir()
	need.Run(t, "lock", "--lock", lock)
	earlier := withoutControlPlaneSet(t, lock)
	must(t, os.WriteFile(lock, earlier, 0o644))

	controlPlane := []string{"build", "--role=controlplane", "--lock", lock, "-o", out}
	need.Output(t, offline(t, "build", "--role=worker", "--lock", lock, "-o", out))
	wantFailure(t, offline(t, append(controlPlane, "--frozen")...), "test.lock: the lock lacks keepalived", "run 'imgbuild lock'")
	if !bytes.Equal(readFile(t, lock), earlier) {
		t.Fatal("the lock was changed without need or leave")
	}

	output, err := exec.CommandContext(t.Context(), need.Imgbuild(t), controlPlane...).CombinedOutput()
	if err != nil || !strings.Contains(string(output), "lacks keepalived, which this release needs: adding that") {
		t.Fatalf("%v:\n%s", err, output)
	}
	if !bytes.Equal(withoutControlPlaneSet(t, lock), earlier) {
		t.Error("a pin has changed")
	}
	need.Output(t, offline(t, append(controlPlane, "--frozen")...))
}
