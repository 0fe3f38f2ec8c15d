package rpmrepo

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func TestIndexIsNotWrittenAfterItsListHasFailed(t *testing.T) {
	dir := t.TempDir()
	if err := os.MkdirAll(filepath.Join(dir, "repodata/primary.xml/in-the-way"), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := Publish(t.Context(), dir, nil, ""); err == nil {
		t.Fatal("the list was written over a folder")
	}
	if _, err := os.Stat(filepath.Join(dir, "repodata/repomd.xml")); err == nil {
		t.Error("the index names a list that is not there")
	}
}

func TestPackageOfTheSameNameAndSizeIsReplaced(t *testing.T) {
	dir := t.TempDir()
	for _, content := range []string{"old", "new"} {
		pkg := Package{Size: 3, SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte(content))), path: filepath.Join(t.TempDir(), fileName)}
		if err := os.WriteFile(pkg.path, []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
		if err := Publish(t.Context(), dir, []Package{pkg}, ""); err != nil {
			t.Fatal(err)
		}
		if have, err := os.ReadFile(filepath.Join(dir, pkg.Location())); string(have) != content {
			t.Errorf("the repository has %q, want %q (%v)", have, content, err)
		}
	}
}
