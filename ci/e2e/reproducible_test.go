//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/testutil/testneed"
)

const (
	reproducedBlueprint = "[[customizations.user]]\nname = \"ops\"\n[[customizations.files]]\npath = \"/etc/shop\"\ndata = \"12\"\n"
	reproducedButane    = "variant: fcos\nversion: 1.6.0\nstorage: {files: [{path: /etc/site, contents: {inline: Lisbon}}]}\n"
	reproducedBuild     = `bin/imgbuild build --role=worker --format=ostree,iso,raw,qcow2,pxe --frozen --blueprint shop.toml --butane site.bu --label a=b`
)

// Two builders have nothing in common but the lock and the config. Each starts with an empty cache.
func TestBuildsAreReproducible(t *testing.T) {
	need.Root(t)
	testneed.Programs(t, "newuidmap", "setpriv", "taskset", "ostree")
	lock := filepath.Join(t.TempDir(), "imgbuild.lock")
	need.Run(t, "lock", "--blueprint", writeTemp(t, "shop.toml", reproducedBlueprint), "--lock", lock)
	pinned, err := os.ReadFile(lock)
	must(t, err)
	// Today must differ from the lock's date, to be told from it below.
	pinned = regexp.MustCompile(`"created": "[^"]+"`).ReplaceAll(pinned, []byte(`"created": "2025-09-01T12:00:00Z"`))

	build := func(name string, owner int, setting string) string {
		home, err := os.MkdirTemp("", name)
		must(t, err)
		t.Cleanup(func() { _ = os.RemoveAll(home) })
		need.Output(t, exec.Command("cp", "--recursive", testneed.Built(t, "bin"), testneed.Built(t, "lib"), home))
		for file, text := range map[string]string{"imgbuild.lock": string(pinned), "shop.toml": reproducedBlueprint, "site.bu": reproducedButane} {
			must(t, os.WriteFile(filepath.Join(home, file), []byte(text), 0o644))
		}
		must(t, os.Chown(home, owner, owner))
		command := need.AsNobody(t, home, "sh", "-c", setting+" "+reproducedBuild)
		command.Dir = home
		if owner == 0 {
			command.Args = []string{"unshare", "sh", "-c", setting + " " + reproducedBuild}
		}
		need.Output(t, command)
		return home + "/out"
	}
	first := build("first", 0, "umask 022; TZ=UTC LC_ALL=C")
	second := build("a second, longer path ", need.Nobody, "umask 077; TZ=Pacific/Kiritimati LC_ALL=C.UTF-8 SOURCE_DATE_EPOCH=1 taskset -c 0")

	for _, name := range []string{"worker.ostree/refs", "worker.iso", "worker.raw", "worker.qcow2", "worker.pxe", "worker.iso.spdx.json", "worker.raw.sha256"} {
		if report, err := exec.Command("diff", "--recursive", "--brief", filepath.Join(first, name), filepath.Join(second, name)).CombinedOutput(); err != nil {
			t.Errorf("%s differs: %s", name, report)
		}
	}
	wantNoTraceOfToday(t, first+"/worker.ostree")
}

// wantNoTraceOfToday stands in for a build on another day, as a test may not set the clock. The
// two builds were minutes apart, so only a date without a time could have gone unnoticed.
func wantNoTraceOfToday(t *testing.T, repo string) {
	root := filepath.Join(t.TempDir(), "root")
	need.Output(t, exec.Command("ostree", "checkout", "--user-mode", "--repo", repo, "imgbuild/amd64/worker", root))
	now := time.Now().UTC()
	// The last is the day as /etc/shadow counts it.
	days := []string{now.Format("2006-01-02"), now.Format("20060102"), now.Format("2 Jan 2006"), now.Format("Jan _2.*2006"), fmt.Sprintf(":%d:", now.Unix()/86400)}
	// Packages' own files may name any day. These folders hold what their scripts and the build write.
	search := exec.Command("grep", "-rlE", strings.Join(days, "|"), "etc", "share/factory", "share/dpkg",
		"lib/imgbuild/image.json", "lib/tmpfiles.d", "lib/os-release")
	search.Dir = root + "/usr"
	if found, err := search.CombinedOutput(); search.ProcessState.ExitCode() != 1 {
		t.Errorf("these hold the day of the build (%v):\n%s", err, found)
	}
}
