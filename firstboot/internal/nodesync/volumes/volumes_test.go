package volumes

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/testutil/testneed"
)

const name = "pvc-0b9f6d4e-7c1a-4c57-9d0e-2f3a5b6c7d8e"

func put(t *testing.T, path ...string) {
	t.Helper()
	_, err := fileio.Keep(filepath.Join(path...), []byte("data"), 0o644)
	testneed.Must(t, err)
}

func expect(t *testing.T, s Store, name, order, want string) {
	t.Helper()
	if got := s.Answer(name, order); !strings.HasPrefix(got, want) {
		t.Fatalf("%s %s gives %q, want %q", order, name, got, want)
	}
}

func TestAVolumeIsDeletedOnlyOnOrderAndWhenUnused(t *testing.T) {
	s := Store{Root: t.TempDir()}
	expect(t, s, name, "create", "create done")
	for path, want := range map[string]fs.FileMode{s.dir(): 0o700, filepath.Join(s.dir(), name): 0o777} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s is %v (%v)", path, info, err)
		}
	}
	put(t, s.dir(), name, "orders")
	expect(t, s, name, "create", "create done")
	expect(t, s, name, "delete done", "delete done")
	mount := filepath.Join(s.Root, strings.Replace(mounts, "*", "uid", 1), name)
	put(t, mount)
	expect(t, s, name, "delete", "delete failed: a pod still has it mounted")
	if testneed.Must(t, s.Sweep()); fileio.Text(s.dir(), name, "orders") != "data" {
		t.Fatal("its data is lost")
	}
	testneed.Must(t, os.Remove(mount))
	expect(t, s, name, "delete", "delete done")
	expect(t, s, name, "delete", "delete done")
	testneed.Must(t, s.Sweep())
	if left, _ := os.ReadDir(s.dir()); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}

func TestOrdersReachNoOtherPathAndNoMissingDisk(t *testing.T) {
	s := Store{Root: t.TempDir()}
	for _, wrong := range []string{"", ".", "..", "etcd", name + "/.."} {
		expect(t, s, wrong, "delete", "delete failed: ")
	}
	put(t, s.Root, dataDiskUnit)
	expect(t, s, name, "create", "create failed: the data disk is not mounted")
	expect(t, s, name, "delete", "delete failed: the data disk is not mounted")
}
