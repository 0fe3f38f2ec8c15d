package cli

import (
	"bytes"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/osimage/configarea"
	"imgbuild/internal/testutil/testneed"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/nodeconfig"
)

// refuses expects a command to ask for --force, and to leave a file as it is.
func (s imageShell) refuses(line, path string, texts ...string) {
	s.Helper()
	before, err := os.ReadFile(path)
	s.check(err)
	var stderr bytes.Buffer
	code := Run(s.Context(), strings.Fields(line), strings.NewReader(""), &bytes.Buffer{}, &stderr)
	for _, text := range append(texts, "--force") {
		if code != exitFailed || !strings.Contains(stderr.String(), text) {
			s.Errorf("%s: exit code %d, and no %q in\n%s", line, code, text, &stderr)
		}
	}
	if after, _ := os.ReadFile(path); !bytes.Equal(before, after) {
		s.Errorf("%s has changed %s", line, path)
		s.check(os.WriteFile(path, before, 0o600))
	}
}

// tool runs a program of the host, and skips the test if that is missing.
func (s imageShell) tool(input, program string, args ...string) string {
	s.Helper()
	testneed.Programs(s, program)
	command := exec.CommandContext(s.Context(), program, args...)
	command.Stdin = strings.NewReader(input)
	said, err := command.CombinedOutput()
	if err != nil {
		s.Fatalf("%s: %v\n%s", command, err, said)
	}
	return string(said)
}

func (s imageShell) makeBlank(path string, size int64) {
	s.Helper()
	s.write(path, "")
	s.check(os.Truncate(path, size))
}

// makeDisk writes a raw disk that has only a config partition.
func (s imageShell) makeDisk(path string, booted bool) {
	s.Helper()
	partition, err := image.BlankPartition(workerInfo)
	s.check(err)
	if booted {
		s.write(path, string(partition))
		s.check(configarea.MarkApplied(path))
		partition, err = os.ReadFile(path)
		s.check(err)
	}
	s.write(path, strings.Repeat("\x00", bootlayout.Mebibyte)+string(partition))
	s.check(os.Truncate(path, 8*bootlayout.Mebibyte))
	s.tool("label: gpt\nstart=1MiB, size=4MiB, name="+image.PartitionName+"\n", "sfdisk", "--quiet", "--no-tell-kernel", path)
}

func newShellWithTwoClusters(t *testing.T) imageShell {
	s := newImageShell(t)
	s.run("cluster init shop --endpoint 192.0.2.10", exitDone)
	s.run("cluster init other --endpoint 192.0.2.10", exitDone)
	s.makeISO("worker.iso", "")
	return s
}

func TestPersonalizeReplacesOnlyAnUnusedImageOfItsKindAndCluster(t *testing.T) {
	s := newShellWithTwoClusters(t)
	s.run("personalize worker.iso -o node.iso", exitDone)
	s.run("personalize worker.iso -o node.iso --cluster shop", exitDone)
	s.run("personalize worker.iso -o node.iso --cluster shop --name again", exitDone)
	s.refuses("personalize worker.iso -o node.iso --cluster other", "node.iso", "another cluster")
	s.refuses("personalize worker.iso -o node.iso", "node.iso", "cluster")

	controlPlane := workerInfo
	controlPlane.Image.Role = nodeconfig.ControlPlane
	s.makeISOOf(controlPlane, "cp.iso", "")
	s.refuses("personalize worker.iso -o cp.iso", "cp.iso", "controlplane")

	s.makeDisk("worker.raw", false)
	s.makeDisk("booted.raw", true)
	s.check(os.Symlink("booted.raw", "link.raw"))
	s.refuses("personalize worker.raw -o booted.raw", "booted.raw", "has booted")
	s.refuses("personalize worker.raw -o link.raw", "booted.raw", "has booted")
	s.refuses("personalize worker.iso -o worker.raw", "worker.raw", "raw")
	s.write("new.raw.bmap", "my notes")
	s.refuses("personalize worker.raw -o new.raw", "new.raw.bmap")

	// QEMU holds such a lock on a disk from the start, before the guest has marked it as booted.
	running, err := os.OpenFile("worker.raw", os.O_RDWR, 0)
	s.check(err)
	s.check(unix.FcntlFlock(running.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK, Start: 100, Len: 1}))
	s.refuses("personalize worker.raw -o worker.raw --name late", "worker.raw", "in use")
	s.check(running.Close())

	s.run("personalize worker.raw -o booted.raw --force", exitDone)
	s.run("personalize node.iso -o node.iso --cluster other", exitDone)
	s.run("personalize worker.iso -o shop/secrets/ca.key --force", exitFailed, "the cluster needs")
}

func TestBuildChecksItsOutputsBeforeItStarts(t *testing.T) {
	s := newShellWithTwoClusters(t)
	// Without these programs, a build that passes the check stops at once.
	t.Setenv("IMGBUILD_GUEST_DIR", t.TempDir())
	const passed = "imgbuild-boot"
	s.write("notes.txt", "mine")
	s.check(os.Mkdir("out", 0o755))
	for _, name := range []string{"out/worker.iso", "out/worker.iso.sha256", "out/worker.iso.spdx.json"} {
		s.write(name, "mine")
		s.refuses("build --role=worker", name)
		s.check(os.Remove(name))
	}
	s.check(os.Symlink("../notes.txt", "out/worker.qcow2"))
	s.refuses("build --role=worker --format=qcow2", "notes.txt")
	s.write("out/worker.raw.zst", "mine")
	s.refuses("build --role=worker --format=raw --compress", "out/worker.raw.zst")
	s.makeDisk("out/worker.raw", true)
	s.refuses("build --role=worker --format=raw", "out/worker.raw", "has booted")

	s.run("personalize worker.iso -o out/worker.iso --cluster shop", exitDone)
	s.refuses("build --role=worker --cluster other", "out/worker.iso", "another cluster")
	s.run("build --role=worker --cluster shop", exitFailed, passed)
	s.run("build --role=worker --format=raw --force", exitFailed, passed)
}

func TestFlashWritesOnlyToAFileThatStandsForADisk(t *testing.T) {
	s := newShellWithTwoClusters(t)
	s.makeISO("b.iso", "")
	s.run("personalize b.iso -o b.iso --name b", exitDone)
	s.makeBlank("disk", 8<<20)
	s.refuses("flash worker.iso b.iso disk -y", "b.iso")

	s.run("flash worker.iso disk -y --cluster shop", exitDone)
	s.run("flash worker.iso disk -y --cluster shop --name again", exitDone)
	s.refuses("flash worker.iso disk -y --cluster other", "disk", "another cluster")

	s.makeDisk("worker.raw", false)
	s.makeDisk("booted.raw", true)
	s.refuses("flash worker.raw booted.raw -y", "booted.raw", "has booted")
	s.makeBlank("data", 16<<20)
	s.tool("label: dos\nstart=1MiB, size=8MiB\n", "sfdisk", "--quiet", "--no-tell-kernel", "data")
	s.tool("", "mkfs.ext4", "-qF", "-L", "photos", "-E", "offset=1048576", "data", "8M")
	s.refuses("flash worker.iso data -y", "data")
	s.run("flash worker.iso data --force", exitUsage, "ext4", `"photos"`, "--yes")
	s.run("flash worker.iso data --force -y", exitDone)
}

func TestAKubeconfigReplacesOnlyItsOwnEarlierCopy(t *testing.T) {
	s := newShellWithTwoClusters(t)
	const write = "cluster kubeconfig --cluster shop -o "
	s.write("app.yaml", "apiVersion: v1\nkind: ConfigMap\n")
	s.refuses(write+"app.yaml", "app.yaml")
	s.write("empty", "")
	s.run(write+"empty", exitDone)
	s.run(write+"config", exitDone)
	s.run(write+"config", exitDone)
	s.refuses("cluster kubeconfig --cluster other -o config", "config", "another cluster")

	own := s.run("cluster kubeconfig --cluster shop", exitDone)
	s.write("merged", strings.Replace(own, "users:\n", "users:\n- name: work\n  user: {token: precious}\n", 1))
	s.refuses(write+"merged", "merged")
	s.write("edited", strings.Replace(own, "- context:\n", "- context:\n    namespace: web\n", 1))
	s.refuses(write+"edited", "edited")
	s.run(write+"merged --force", exitDone)
}

func TestOtherOutputsFollowTheRule(t *testing.T) {
	s := newShellWithTwoClusters(t)
	s.write("backup.tar.gz", "mine")
	s.refuses("cache export backup.tar.gz", "backup.tar.gz")
	s.run("release keygen -o signing.key", exitDone)
	s.refuses("release keygen -o signing.key", "signing.key")
	s.run("release keygen -o signing.key --force", exitDone)
}

func TestGitIgnoresWhatCommandsWriteIntoAClusterDirectory(t *testing.T) {
	for name, ignored := range map[string]string{"new": "", "earlier": "/secrets/\n", "own file": "*.bak"} {
		t.Run(name, func(t *testing.T) {
			s := newShellWithTwoClusters(t)
			s.tool("", "git", "init", "--quiet", ".")
			if ignored != "" {
				s.write("shop/.gitignore", ignored)
			}
			status := func() string { return s.tool("", "git", "status", "--porcelain", "--untracked-files=all", "shop") }
			s.write("shop/butane/site.bu", butaneHeader)
			before := status()
			s.write("shop/from-before.snapshot", "secret")
			s.check(os.Mkdir("shop/sub", 0o755))
			for _, path := range []string{"shop/shop.kubeconfig", "shop/admin.yaml", "shop/sub/[a]*b", "shop/#1"} {
				s.run("cluster kubeconfig --cluster shop -o "+path, exitDone)
			}
			s.run("cluster kubeconfig --cluster other -o shop/foreign", exitDone)
			s.run("personalize worker.iso --cluster shop -o shop/node.iso", exitDone)
			s.makeDisk("worker.raw", false)
			s.run("personalize worker.raw --cluster shop -o shop/disk", exitDone)
			s.run("release keygen -o shop/signing", exitDone)
			s.check(os.Remove("shop/signing.pub"))
			if after := status(); after != before || !strings.Contains(after, "site.bu") {
				t.Errorf("git saw\n%s\nand now sees\n%s", before, after)
			}
		})
	}
}

func TestEditsOfOneImageTakeTurns(t *testing.T) {
	s := newImageShell(t)
	s.makeISO("worker.iso", "")
	labels := []string{"a=1", "b=2", "c=3", "d=4"}
	var running sync.WaitGroup
	for _, label := range labels {
		running.Go(func() {
			var said bytes.Buffer
			if Run(t.Context(), []string{"personalize", "worker.iso", "-o", "worker.iso", "--label", label}, nil, &said, &said) != exitDone {
				t.Error(&said)
			}
		})
	}
	running.Wait()
	s.run("inspect worker.iso", exitDone, labels...)
}

func TestGitIgnoresACredentialThatTheShellRedirects(t *testing.T) {
	s := newShellWithTwoClusters(t)
	s.tool("", "git", "init", "--quiet", ".")
	redirected, err := os.Create("shop/admin.conf")
	s.check(err)
	defer redirected.Close()
	if code := Run(t.Context(), strings.Fields("cluster kubeconfig --cluster shop"), nil, redirected, t.Output()); code != exitDone {
		t.Fatalf("exit code %d", code)
	}
	s.tool("", "git", "check-ignore", "shop/admin.conf")
}

func TestAFlashedFileWithASecretBecomesPrivate(t *testing.T) {
	s := newShellWithTwoClusters(t)
	s.run("personalize worker.iso -o keyed.iso --cluster shop", exitDone)
	for arguments, want := range map[string]os.FileMode{"worker.iso": 0o644, "worker.iso --cluster shop": 0o600, "keyed.iso": 0o600} {
		s.makeBlank("disk", 8<<20)
		s.check(os.Chmod("disk", 0o644))
		s.run("flash "+arguments+" disk -y", exitDone)
		if info, err := os.Stat("disk"); err != nil || info.Mode() != want {
			t.Errorf("after flashing %s, the file has the mode %v (%v)", arguments, info.Mode(), err)
		}
	}
}
