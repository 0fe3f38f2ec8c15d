package containerdconf

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

func put(t *testing.T, root, name, text string) {
	t.Helper()
	path := filepath.Join(root, name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
		t.Fatal(err)
	}
}

func TestDropInsKeepTheRestOfTheirSection(t *testing.T) {
	root := t.TempDir()
	put(t, root, Path, "version = 2\nimports = ['x']\n[plugins.cri]\nimage = 'pause'\n[plugins.cri.cni]\ndir = '/opt'\nmax = 1\n")
	put(t, root, DropInDir+"/10-a.toml", "[plugins.cri]\nown = true\ncni.max = 2\n")
	put(t, root, DropInDir+"/20-b.toml", "[plugins.cri.cni]\nmax = 3\n")
	put(t, root, DropInDir+"/README", "no TOML")
	if err := WriteMerged(root); err != nil {
		t.Fatal(err)
	}
	text, _ := os.ReadFile(filepath.Join(root, mergedPath))
	got, err := Parse(text)
	want, _ := Parse([]byte("version = 2\n[plugins.cri]\nimage = 'pause'\nown = true\ncni = {dir = '/opt', max = 3}\n"))
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %s, %v", text, err)
	}
	if imported, _ := filepath.Match(MergedImport, mergedPath); !imported {
		t.Error("containerd would not import the merged file")
	}

	if err := errors.Join(os.RemoveAll(filepath.Join(root, DropInDir)), WriteMerged(root)); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(filepath.Join(root, mergedPath)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the settings of removed drop-ins stay: %v", err)
	}
}

func TestABrokenDropInIsNamedAndNotQuoted(t *testing.T) {
	root := t.TempDir()
	put(t, root, Path, "version = 2\n")
	put(t, root, DropInDir+"/a.toml", "\npassword = SECRET\n")
	err := WriteMerged(root)
	if err == nil || !strings.Contains(err.Error(), "a.toml: line 2") || strings.Contains(err.Error(), "SECRET") {
		t.Error(err)
	}
}
