//go:build integration && e2e

package dist

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/testutil/testneed"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	return need.Output(t, exec.CommandContext(t.Context(), program, args...))
}

func only(t *testing.T, pattern string) string {
	t.Helper()
	matches, _ := filepath.Glob(pattern)
	if len(matches) != 1 {
		t.Fatalf("want one %s, and there are %v", pattern, matches)
	}
	return matches[0]
}

// installEachWay installs the last commit below top, from a clone that it then removes. It returns the prefixes.
func installEachWay(t *testing.T, top string) map[string]string {
	checkout, clone := filepath.Dir(testneed.Built(t, "go.mod")), filepath.Join(top, "clone")
	// Under sudo, the checkout is another user's.
	run(t, "git", "clone", "--quiet", "--upload-pack=git -c safe.directory='*' upload-pack", "file://"+checkout, clone)
	prefixes := map[string]string{"make install": top + "/installed", "deb": top + "/deb/usr", "tarball": top + "/tarball"}
	need.Make(t, clone, "install", "dist", "PREFIX="+prefixes["make install"])

	run(t, "sh", "-c", `cd "$0" && sha256sum --check SHA256SUMS`, clone+"/dist")
	deb := only(t, clone+"/dist/*.deb")
	run(t, "dpkg-deb", "--extract", deb, top+"/deb")
	if depends := run(t, "dpkg-deb", "--field", deb, "Depends"); !strings.Contains(depends, "mmdebstrap") {
		t.Errorf("the .deb depends on %s", depends)
	}
	must(t, os.Mkdir(prefixes["tarball"], 0o755))
	run(t, "tar", "--extract", "--strip-components=1", "--file", only(t, clone+"/dist/*.tar.gz"), "--directory", prefixes["tarball"])

	inRPM := strings.Split(run(t, "rpm", "--query", "--list", "--package", only(t, clone+"/dist/*.rpm")), "\n")
	for name := range strings.Lines(run(t, "find", prefixes["tarball"], "-type", "f", "-printf", `/usr/%P\n`)) {
		if !slices.Contains(inRPM, strings.TrimSpace(name)) {
			t.Errorf("the .rpm lacks %s", name)
		}
	}
	wantPackagesForARM64(t, clone+"/dist/arm64", top+"/arm64")
	must(t, os.RemoveAll(clone))
	return prefixes
}

// wantPackagesForARM64 reads them, as this host cannot run them.
func wantPackagesForARM64(t *testing.T, dist, unpacked string) {
	t.Helper()
	deb := only(t, dist+"/*.deb")
	only(t, dist+"/*-linux-arm64.tar.gz")
	labels := run(t, "dpkg-deb", "--field", deb, "Architecture") + run(t, "rpm", "--query", "--queryformat= %{ARCH}", "--package", only(t, dist+"/*.rpm"))
	if !slices.Equal(strings.Fields(labels), []string{"arm64", "aarch64"}) {
		t.Errorf("the packages are for %s", labels)
	}
	run(t, "dpkg-deb", "--extract", deb, unpacked)
	for path, want := range map[string]elf.Machine{
		"bin/imgbuild": elf.EM_AARCH64, "lib/imgbuild/arm64/ignition": elf.EM_AARCH64, "lib/imgbuild/amd64/ignition": elf.EM_X86_64,
	} {
		program, err := elf.Open(filepath.Join(unpacked, "usr", path))
		must(t, err)
		if program.Machine != want {
			t.Errorf("%s is for %s", path, program.Machine)
		}
		must(t, program.Close())
	}
}

func TestPlainUserBuildsWithEachInstallation(t *testing.T) {
	need.Root(t)
	testneed.Programs(t, "git", "make", "dpkg-deb", "rpm", "newuidmap", "setpriv")
	top, err := os.MkdirTemp("", "imgbuild-dist")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(top) })
	must(t, os.Chmod(top, 0o755))
	ownFolder := func(t *testing.T, name string) string {
		path := filepath.Join(top, name)
		must(t, os.Mkdir(path, 0o755))
		must(t, os.Chown(path, need.Nobody, need.Nobody))
		return path
	}
	home := ownFolder(t, "home") // One cache serves all three.
	var sums []string
	for way, prefix := range installEachWay(t, top) {
		t.Run(way, func(t *testing.T) {
			for _, pattern := range []string{"man/man1/imgbuild-build.1.gz", "bash-completion/completions/imgbuild", "zsh/*/_imgbuild",
				"fish/vendor_completions.d/imgbuild.fish", "imgbuild/blueprint.schema.json", "imgbuild/load-apparmor-profile"} {
				only(t, filepath.Join(prefix, "share", pattern))
			}
			build := need.AsNobody(t, home, prefix+"/bin/imgbuild", "build", "--role=worker")
			build.Dir = ownFolder(t, "empty folder for "+way)
			need.Output(t, build)
			sums = append(sums, run(t, "sh", "-c", `cd "$0" && sha256sum --check --quiet worker.iso.sha256 && cat worker.iso.sha256`, build.Dir+"/out"))
		})
	}
	sums = slices.Compact(sums)
	if len(sums) > 1 {
		t.Errorf("the installations build different images: %v", sums)
	}
}
