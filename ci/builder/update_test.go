//go:build integration && e2e

package builder

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"imgbuild/ci/internal/need"
)

func TestUpdateTakesOlderPackagesOnlyWhenAllowed(t *testing.T) {
	lock := filepath.Join(t.TempDir(), "test.lock")
	type pin struct{ Name, Version string }
	var pinned struct{ Debian struct{ System []pin } }
	must(t, json.Unmarshal([]byte(need.Run(t, "lock", "--lock", lock, "--json")), &pinned))
	sudo := pinned.Debian.System[slices.IndexFunc(pinned.Debian.System, func(p pin) bool { return p.Name == "sudo" })]
	newer := []byte(strings.ReplaceAll(string(readFile(t, lock)), `"`+sudo.Version+`"`, `"99:1-1"`))
	must(t, os.WriteFile(lock, newer, 0o644))

	update := func(args ...string) *exec.Cmd {
		return exec.CommandContext(t.Context(), need.Imgbuild(t), append([]string{"lock", "--lock", lock, "--update"}, args...)...)
	}
	wantFailure(t, update(), "sudo from 99:1-1 to", "--allow-downgrade")
	wantFailure(t, update("sudo"), "sudo from 99:1-1 to")
	wantFailure(t, update("no-such-package"), `pins nothing named "no-such-package"`)
	if !bytes.Equal(readFile(t, lock), newer) {
		t.Error("a refused update has changed the lock")
	}
	if said, err := update("sudo", "--allow-downgrade").CombinedOutput(); err != nil || !bytes.Contains(said, []byte("sudo 99:1-1 -> ")) {
		t.Errorf("the update ended with %v, and said:\n%s", err, said)
	}
	if bytes.Contains(readFile(t, lock), []byte("99:1-1")) {
		t.Error("sudo has kept its pin")
	}
}
