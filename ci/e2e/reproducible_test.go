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
	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/testutil/testneed"
)

const (
	reproducedBlueprint = "[[customizations.user]]\nname = \"ops\"\n[[customizations.files]]\npath = \"/etc/shop\"\ndata = \"12\"\n"
	reproducedButane    = "variant: fcos\nversion: 1.6.0\nstorage: {files: [{path: /etc/site, contents: {inline: Lisbon}}]}\n"
	reproducedBuild     = `bin/imgbuild build --role=worker --format=ostree,iso,raw,qcow2,pxe --frozen --blueprint shop.toml --butane site.bu --label a=b`
)

func TestBuildsAreReproducible(t *testing.T) { wantReproducible(t, cpuarch.AMD64, "worker") }

func TestARM64BuildsAreReproducible(t *testing.T) {
	need.ARM64(t)
	wantReproducible(t, cpuarch.ARM64, "worker-arm64")
}

// Two builders have nothing in common but the lock and the config. Each starts with an empty cache.
func wantReproducible(t *testing.T, arch, output string) {
	need.Root(t)
	testneed.Programs(t, "newuidmap", "setpriv", "taskset", "ostree")
	lock := filepath.Join(t.TempDir(), "imgbuild.lock")
	need.Run(t, "lock", "--arch", arch, "--blueprint", writeTemp(t, "shop.toml", reproducedBlueprint), "--lock", lock)
	pinned, err := os.ReadFile(lock)
	must(t, err)
	// Today must differ from the lock's date, to be told from it below.
	pinned = regexp.MustCompile(`"created": "[^"]+"`).ReplaceAll(pinned, []byte(`"created": "2025-09-01T12:00:00Z"`))

	build := func(name string, owner int, setting string) string {
		line := setting + " " + reproducedBuild + " --arch=" + arch
		home, err := os.MkdirTemp("", name)
		must(t, err)
		t.Cleanup(func() { _ = os.RemoveAll(home) })
		need.Output(t, exec.Command("cp", "--recursive", testneed.Built(t, "bin"), testneed.Built(t, "lib"), home))
		for file, text := range map[string]string{"imgbuild.lock": string(pinned), "shop.toml": reproducedBlueprint, "site.bu": reproducedButane} {
			must(t, os.WriteFile(filepath.Join(home, file), []byte(text), 0o644))
		}
		must(t, os.Chown(home, owner, owner))
		command := need.AsNobody(t, home, "sh", "-c", line)
		command.Dir = home
		if owner == 0 {
			command.Args = []string{"unshare", "sh", "-c", line}
		}
		need.Output(t, command)
		return home + "/out"
	}
	first := build("first", 0, "umask 022; TZ=UTC LC_ALL=C")
	second := build("a second, longer path ", need.Nobody, "umask 077; TZ=Pacific/Kiritimati LC_ALL=C.UTF-8 SOURCE_DATE_EPOCH=1 taskset -c 0")

	for _, suffix := range []string{".ostree/refs", ".iso", ".raw", ".qcow2", ".pxe", ".iso.spdx.json", ".raw.sha256"} {
		name := output + suffix
		if report, err := exec.Command("diff", "--recursive", "--brief", filepath.Join(first, name), filepath.Join(second, name)).CombinedOutput(); err != nil {
			t.Errorf("%s differs: %s", name, report)
		}
	}
	wantNoTraceOfToday(t, filepath.Join(first, output+".ostree"), arch)
}

// wantNoTraceOfToday stands in for a build on another day, as a test may not set the clock. The
// two builds were minutes apart, so only a date without a time could have gone unnoticed.
func wantNoTraceOfToday(t *testing.T, repo, arch string) {
	root := filepath.Join(t.TempDir(), "root")
	need.Output(t, exec.Command("ostree", "checkout", "--user-mode", "--repo", repo, "imgbuild/"+arch+"/worker", root))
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
