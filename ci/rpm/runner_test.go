//go:build integration

package rpm

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/ci/internal/need"
)

func TestRunnerAgainstAStandIn(t *testing.T) {
	need.Root(t)
	p, osbuild := newProject(t, "fedora-43"), standIn(t, "osbuild")
	p.env = append(p.env, "PATH="+filepath.Dir(osbuild)+":"+os.Getenv("PATH"), "STAND_IN="+osbuild)
	const flags = "--role worker --wipe --butane site.bu --format "

	t.Run("an old osbuild", func(t *testing.T) {
		p.env = append(p.env, actVariable+"=old")
		p.build(t, 1, "--role worker --format raw", "146", "minimum required version", "--manifest-only")
	})
	t.Run("a failed stage", func(t *testing.T) {
		p.env = append(p.env, actVariable+"=fail")
		if said := p.build(t, 1, flags+"raw", "stage org.osbuild.", "has failed, in the pipeline os",
			"no space for glibc"); strings.Contains(said, "the first line") {
			t.Error("it shows the whole log")
		}
		wantOnlyRPMs(t, p)
	})
	t.Run("Ctrl-C", func(t *testing.T) {
		p.env = append(p.env, actVariable+"=hang")
		command := p.command(t, "build", strings.Fields(flags+"raw")...)
		said, err := command.StderrPipe()
		must(t, errors.Join(err, command.Start()))
		for lines := bufio.NewScanner(said); lines.Scan() && !strings.Contains(lines.Text(), "osbuild: os "); {
			t.Log(lines.Text())
		}
		must(t, command.Process.Signal(os.Interrupt))
		_, _ = io.Copy(io.Discard, said)
		if command.Wait() == nil {
			t.Error("the build has finished")
		}
		if _, err := os.Stat(filepath.Join(filepath.Dir(osbuild), "tidied")); err != nil {
			t.Errorf("osbuild had no time to tidy up: %v", err)
		}
		wantOnlyRPMs(t, p)
	})
	t.Run("success", func(t *testing.T) {
		p.env = append(p.env, actVariable+"=")
		p.build(t, 0, flags+strings.Join(formats, ",")+" --json", "osbuild: build", "osbuild: ostree-commit", "osbuild: bootiso", `"commit": "`+standInCommit)
		for _, name := range []string{"worker.raw", "worker.qcow2", "worker.iso", "worker.ostree/refs/heads/imgbuild/amd64/worker"} {
			wantPhrases(t, string(readFile(t, p.path("out/"+name))), standInCommit)
		}
		wantPhrases(t, string(readFile(t, p.path("out/worker.raw.spdx.json"))), standInCommit, "pkg:rpm/fedora/", "pkg:rpm/imgbuild/imgbuild-node@", "#cmd/kubelet")
		wantPhrases(t, string(readFile(t, p.path("out/worker.raw.sha256"))), "  worker.raw\n", "  worker.raw.bmap\n")
		wantNoSecretInStore(t)
	})
}

func wantOnlyRPMs(t *testing.T, p *project) {
	if left, err := os.ReadDir(p.path("out")); err != nil || len(left) != 1 {
		t.Errorf("the output has %v: %v", left, err)
	}
	wantNoSecretInStore(t)
}

func wantNoSecretInStore(t *testing.T) {
	cache, err := os.UserCacheDir()
	must(t, err)
	sources, _ := filepath.Glob(filepath.Join(cache, "imgbuild/*/entries/osbuild/*/store/sources/org.osbuild.files/*"))
	if len(sources) == 0 {
		t.Error("osbuild's store is not in the cache")
	}
	for _, source := range sources {
		if info, err := os.Stat(source); err == nil && info.Size() < 1<<20 && bytes.Contains(readFile(t, source), []byte(`"/etc/s"`)) {
			t.Errorf("the config is left in %s", source)
		}
	}
}
