package atomicfile_test

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"imgbuild/internal/sys/atomicfile"
)

func TestOnlyCommitReplaces(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "file")
	if err := atomicfile.Write(path, []byte("old"), 0o640); err != nil {
		t.Fatal(err)
	}
	file, err := atomicfile.Create(path, 0o600)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := file.WriteString("half of the new"); err != nil {
		t.Fatal(err)
	}
	file.Discard()
	data, _ := os.ReadFile(path)
	info, _ := os.Stat(path)
	entries, _ := os.ReadDir(dir)
	if string(data) != "old" || info.Mode().Perm() != 0o640 || len(entries) != 1 {
		t.Errorf("the file holds %q with mode %v, among %d files", data, info.Mode(), len(entries))
	}
}

func TestFollowKeepsTheLink(t *testing.T) {
	target, link := filepath.Join(t.TempDir(), "target"), filepath.Join(t.TempDir(), "link")
	if err := errors.Join(os.WriteFile(target, nil, 0o600), os.Symlink(target, link)); err != nil {
		t.Fatal(err)
	}
	err := atomicfile.Write(atomicfile.Follow(link), []byte("new"), 0o600)
	if data, _ := os.ReadFile(target); err != nil || string(data) != "new" {
		t.Errorf("the target holds %q: %v", data, err)
	}
}

func TestSpecialFileIsNotReplaced(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pipe")
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := atomicfile.Write(path, nil, 0o600); err == nil {
		t.Error("a pipe was replaced by a file")
	}
}
