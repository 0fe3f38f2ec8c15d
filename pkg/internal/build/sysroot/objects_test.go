package sysroot

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"imgbuild/internal/testutil/testneed"
)

func TestLinkedObjectsGiveTheCommitThatOSTreeMakes(t *testing.T) {
	testneed.Programs(t, "ostree")
	ostree := func(args ...string) string {
		t.Helper()
		output, err := exec.Command("ostree", args...).CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		return string(output)
	}
	tree, plain, linked := t.TempDir(), t.TempDir(), t.TempDir()
	err := errors.Join(os.WriteFile(tree+"/program", make([]byte, 1<<17), 0o755), os.WriteFile(tree+"/empty", nil, 0o600),
		os.WriteFile(tree+"/twin", nil, 0o600), os.Link(tree+"/program", tree+"/link"), os.Symlink("program", tree+"/symlink"))
	for _, repo := range []string{plain, linked} {
		ostree("init", "--mode=bare", "--repo", repo)
		ostree("config", "--repo", repo, "set", "core.min-free-space-percent", "0")
	}
	commit := func(repo string) string {
		return ostree("commit", "--repo", repo, "--fsync=false", "--branch=b", "--timestamp=2030-01-01T00:00:00Z", "--link-checkout-speedup", tree)
	}
	want := commit(plain)
	if err := errors.Join(err, linkObjects(tree, linked)); err != nil {
		t.Fatal(err)
	}
	// Under SELinux every file has an attribute.
	attributes, _ := unix.Listxattr(tree+"/empty", nil)
	if objects, _ := filepath.Glob(linked + "/objects/*/*.file"); len(objects) != 2 && attributes == 0 {
		t.Errorf("it has linked %q", objects)
	}
	if got := commit(linked); got != want {
		t.Errorf("the commit is %s, and ostree's own %s", got, want)
	}
	ostree("fsck", "--repo", linked)
}
