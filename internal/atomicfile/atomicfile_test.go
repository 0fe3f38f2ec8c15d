package atomicfile_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"imgbuild/internal/atomicfile"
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

func TestSpecialFileIsNotReplaced(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pipe")
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := atomicfile.Write(path, nil, 0o600); err == nil {
		t.Error("a pipe was replaced by a file")
	}
}
