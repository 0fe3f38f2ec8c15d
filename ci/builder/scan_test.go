//go:build integration && e2e

package builder

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/testutil/testneed"
)

// The advisories are made up, since grype's own database is on the internet.
func TestGrypeFindsAdvisoriesInTheSBOM(t *testing.T) {
	testneed.Programs(t, "grype", "sqlite3")
	out, dir := t.TempDir(), t.TempDir()
	need.Output(t, build(t, out))
	database := filepath.Join(dir, "vulnerability.db")
	need.Output(t, exec.Command("sqlite3", database, ".read testdata/advisories.sql"))
	grype := func(args ...string) string {
		command := testnet.New(t).Command(t.Context(), "grype", args...)
		command.Env = append(command.Env, "GRYPE_DB_CACHE_DIR="+dir, "GRYPE_DB_AUTO_UPDATE=false", "GRYPE_CHECK_FOR_APP_UPDATE=false")
		return need.Output(t, command)
	}
	grype("db", "import", database)
	table := grype("sbom:" + out + "/worker.iso.spdx.json")
	// Debian lists an advisory under the source package, glibc. That for systemd is fixed in our version.
	for pattern, want := range map[string]bool{`libc6 .* TEST-1`: true, `k8s.io/kubernetes .* TEST-2`: true, `TEST-3`: false, `containerd/v2 .* TEST-4`: true} {
		if regexp.MustCompile(pattern).MatchString(table) != want {
			t.Errorf("want %q to be %t in:\n%s", pattern, want, table)
		}
	}
}
