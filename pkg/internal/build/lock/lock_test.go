package lock_test

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"imgbuild/internal/testutil/testneed"
	"imgbuild/pkg/internal/build/lock"
)

// stored is a lock of format version 1.
var stored = strings.NewReplacer("SET", `[{"name": "libc6", "version": "1:2.41-12", "arch": "amd64", "sha256": "SUM", "size": 7}]`).Replace(`{
"version": 1, "request": "r", "distro": "debian-13", "arch": "amd64", "created": "2026-01-02T03:04:05Z",
"debian": {"tools": SET, "system": SET, "kernel": SET, "initramfs": SET, "parts": SET},
"kubernetes": {"version": "1.34.3", "source": "upstream", "programs": [{"name": "kubelet", "sha256": "SUM"}]},
"containers": [{"name": "example.com/app:1", "digest": "sha256:SUM"}]
}`)

func read(t *testing.T, text string) (lock.Lock, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "imgbuild.lock")
	if err := os.WriteFile(path, []byte(strings.ReplaceAll(text, "SUM", strings.Repeat("a", 64))), 0o644); err != nil {
		t.Fatal(err)
	}
	return lock.Read(path)
}

func TestStoredLockSurvivesWindowsAndRewriting(t *testing.T) {
	pinned, err := read(t, "\ufeff"+strings.ReplaceAll(stored, "\n", "\r\n"))
	if err != nil {
		t.Fatal(err)
	}
	if pinned.Debian.Parts[0].Size != 7 || pinned.Containers[0].Name != "example.com/app:1" || pinned.Created.Year() != 2026 {
		t.Errorf("got %+v", pinned)
	}
	path := filepath.Join(t.TempDir(), "again.lock")
	if err := pinned.Write(path); err != nil {
		t.Fatal(err)
	}
	if again, err := lock.Read(path); err != nil || !reflect.DeepEqual(again, pinned) {
		t.Errorf("written and read again it is %+v, %v", again, err)
	}
}

func TestWriteSparesOtherFiles(t *testing.T) {
	path := filepath.Join(t.TempDir(), "blueprint.toml")
	if err := os.WriteFile(path, []byte("name = 'mine'"), 0o644); err != nil {
		t.Fatal(err)
	}
	err := lock.Lock{}.Write(path)
	if data, _ := os.ReadFile(path); err == nil || string(data) != "name = 'mine'" {
		t.Errorf("the file holds %q: %v", data, err)
	}
}

func TestDamageIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		stored[:100]: "not a lock",
		"{}":         "not a whole lock",
		strings.Replace(stored, `"version": 1`, `"version": 3`, 1): "format version 3",
		strings.Replace(stored, "SUM", "../../etc/passwd", 1):      `"libc6" is damaged`,
		strings.Replace(stored, "libc6", "--option", 1):            `"--option" is damaged`,
	} {
		if _, err := read(t, text); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "imgbuild.lock") {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestOtherJSONIsNotReplaced(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config.ign")
	if err := os.WriteFile(path, []byte(`{"ignition": {"version": "3.5.0"}}`), 0o644); err != nil {
		t.Fatal(err)
	}
	if err := (lock.Lock{}).Write(path); err == nil {
		t.Error("the lock has replaced a config")
	}
}

func TestOneFileHasBothArchitecturesInOneOrder(t *testing.T) {
	first, err := read(t, stored)
	testneed.Must(t, err)
	second, found := first.For("arm64")
	if found || len(second.Others) != 1 {
		t.Fatalf("got %+v", second)
	}
	second = first
	second.Arch, second.Others = "arm64", first.Sections()
	path := filepath.Join(t.TempDir(), "imgbuild.lock")
	testneed.Must(t, second.Write(path))
	both, err := lock.Read(path)
	testneed.Must(t, err)
	if again, found := both.For("arm64"); !found || both.Arch != "amd64" || both.Version != lock.Version || !reflect.DeepEqual(again.Others[0].Debian, first.Debian) {
		t.Errorf("got %+v", both)
	}
}
