package cli

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/internal/testutil/testneed"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/nodeconfig"
)

var workerInfo = image.Info{
	Commit: "c0ffee",
	Image: nodeconfig.Image{
		Version: nodeconfig.Version, Role: nodeconfig.Worker, Name: "worker", Release: "1.2.3", Kubernetes: "1.34.3",
		Containers: []nodeconfig.Container{{Name: "localhost/imgbuild/pause:3.10.1"}},
	},
	Packages: []image.Package{{Name: "systemd", Version: "257.8"}},
	Units:    []string{"ssh.service"}, Users: []string{"root"}, Groups: []string{"root"},
}

// imageShell runs commands in a folder of its own.
type imageShell struct{ *testing.T }

func newImageShell(t *testing.T) imageShell {
	t.Chdir(t.TempDir())
	t.Setenv("IMGBUILD_CLUSTER", "")
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	return imageShell{t}
}

func (s imageShell) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// run expects an exit code, and texts on stdout after success or on stderr after failure.
func (s imageShell) run(line string, code int, texts ...string) string {
	s.Helper()
	var stdout, stderr bytes.Buffer
	if got := Run(s.Context(), strings.Fields(line), strings.NewReader(""), &stdout, &stderr); got != code {
		s.Fatalf("%s: exit code %d, want %d\n%s", line, got, code, &stderr)
	}
	output := stdout.String()
	if code != exitDone {
		output = stderr.String()
	}
	for _, text := range texts {
		if !strings.Contains(output, text) {
			s.Errorf("%s: no %q in\n%s", line, text, output)
		}
	}
	return output
}

func (s imageShell) write(path, content string) {
	s.Helper()
	s.check(os.MkdirAll(filepath.Dir(path), 0o755))
	s.check(os.WriteFile(path, []byte(content), 0o644))
}

func (s imageShell) makeISO(path string, leaveOut string) {
	s.Helper()
	s.makeISOOf(workerInfo, path, leaveOut)
}

func (s imageShell) makeISOOf(info image.Info, path string, leaveOut string) {
	s.Helper()
	testneed.Programs(s, "xorriso")
	files, err := image.ISOFiles(info)
	s.check(err)
	delete(files, leaveOut)
	tree := s.TempDir()
	for name, content := range files {
		s.write(filepath.Join(tree, name), string(content))
	}
	s.check(exec.CommandContext(s.Context(), "xorriso", "-as", "mkisofs", "-R", "-o", path, tree).Run())
}

func (s imageShell) assertSecrecy(image string, secret bool, mode os.FileMode) {
	s.Helper()
	var report inspection
	s.check(json.Unmarshal([]byte(s.run("inspect --json "+image, exitDone)), &report))
	info, err := os.Stat(image)
	s.check(err)
	if report.HoldsSecrets != secret || info.Mode() != mode {
		s.Errorf("%s: holds secrets: %v, mode %v", image, report.HoldsSecrets, info.Mode())
	}
}

const butaneHeader = "variant: fcos\nversion: 1.5.0\n"

func TestPersonalizeAddsToWhatInspectShows(t *testing.T) {
	s := newImageShell(t)
	s.makeISO("worker.iso", "")
	s.run("cluster init lab --endpoint 192.0.2.10", exitDone)
	s.run("personalize worker.iso -o node.iso --cluster lab --label rack=1 --label row=a", exitDone, "node.iso\n")
	s.run("personalize node.iso -o node.iso --name node7 --label rack=2 --json", exitDone, `"format": "iso"`)
	s.run("inspect node.iso --packages", exitDone,
		"worker 1.2.3", "c0ffee", "1.34.3", "systemd 257.8", "pause:3.10.1", "node7", "rack=2", "row=a", "192.0.2.10:6443", "sha256:")
	s.assertSecrecy("node.iso", true, 0o600)
	s.run("personalize worker.iso -o plain.iso --label rack=1", exitDone)
	s.assertSecrecy("plain.iso", false, 0o644)
	s.run("inspect worker.iso --json", exitDone, `"config": "none"`, `"role": "worker"`)
	s.run("inspect worker.iso --ignition", exitFailed, "holds no Ignition config")
}

func TestInspectKeepsSecretsOut(t *testing.T) {
	s := newImageShell(t)
	s.makeISO("worker.iso", "")
	s.write("site.bu", butaneHeader+"storage: {files: [{path: /etc/token, contents: {inline: hunter2}}]}\n")
	for _, flag := range []string{"--butane site.bu", "--join-url https://user:hunter2@join.example/hunter2?hunter2"} {
		s.run("personalize worker.iso -o node.iso "+flag, exitDone)
		s.assertSecrecy("node.iso", true, 0o600)
		for _, view := range []string{"", "--json", "--ignition"} {
			if output := s.run("inspect node.iso "+view, exitDone); strings.Contains(output, "hunter2") {
				t.Errorf("%s shows in inspect %s:\n%s", flag, view, output)
			}
		}
	}
}

func TestPersonalizeRefusesBadInputAndWritesNothing(t *testing.T) {
	s := newImageShell(t)
	s.makeISO("worker.iso", "")
	s.makeISO("coreos.iso", "/imgbuild/image.json")
	s.write("unit.bu", butaneHeader+"systemd: {units: [{name: absent.service, enabled: true}]}\n")
	s.run("personalize worker.iso", exitUsage, "-o FILE")
	s.run("personalize worker.iso -o out --butane unit.bu", exitFailed, "unit.bu", "absent.service")
	s.run("personalize worker.iso -o unit.bu --butane unit.bu", exitFailed, "would overwrite")
	s.run("personalize unit.bu -o out --butane absent.bu", exitFailed, "not an ISO", "absent.bu")
	s.run("personalize coreos.iso -o out --label a=b", exitFailed, "--label: a CoreOS ISO")
	s.run("inspect coreos.iso", exitDone, "not built by imgbuild")
	if files, _ := os.ReadDir("."); len(files) != 3 {
		t.Errorf("the folder holds %v", files)
	}
}

func TestInspectReadsAnOSTreeFolder(t *testing.T) {
	s := newImageShell(t)
	s.check(os.Mkdir("worker.ostree", 0o755))
	s.check(image.WriteFolderInfo("worker.ostree", image.OSTree, workerInfo))
	s.check(os.WriteFile("worker.ostree.config.ign", []byte(`{"ignition":{"version":"3.5.0"}}`), 0o644))
	s.run("inspect worker.ostree/", exitDone, "ostree", "c0ffee", "embedded")
	s.run("inspect worker.ostree --ignition", exitDone, `"version": "3.5.0"`)
	s.run("personalize worker.ostree -o out", exitFailed, "imgbuild build")
}
