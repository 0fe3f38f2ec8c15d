package loaders

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/testutil/testneed"
)

func TestOnlyNewerAndTrustedLoadersAreInstalled(t *testing.T) {
	folder := func(dir, shim, date string) string {
		testneed.Must(t, fill(dir, map[string][]byte{"BOOTX64.EFI": []byte(shim), bootlayout.LoaderDateFile: []byte(date)}))
		return dir
	}
	esp := t.TempDir()
	live := folder(filepath.Join(esp, bootlayout.LoaderDir), "first", "2026-02")
	testneed.Must(t, os.WriteFile(filepath.Join(live, "VENDOR.EFI"), []byte("theirs"), 0o644))
	for _, step := range []struct{ shim, date, want string }{
		{"older", "2026-01", "first"}, {"untrusted", "2026-03", "first"}, {"second", "2026-03", "second"}, {"second", "2026-04", "second"},
		{"first", "2026-02", "second"}, {"third", "2026-05", "third"},
	} {
		before := fileio.Text(live, "BOOTX64.EFI")
		updated, err := Update(esp, folder(t.TempDir(), step.shim, step.date), cpuarch.AMD64, func(shim []byte) error {
			if string(shim) == "untrusted" {
				return errors.New("no")
			}
			return nil
		})
		got := fileio.Text(live, "BOOTX64.EFI")
		if got != step.want || updated != (got != before) || (err != nil) != (step.shim == "untrusted") || fileio.Text(live, "VENDOR.EFI") != "theirs" {
			t.Fatalf("%+v: the ESP has %q, and Update says %t, %v", step, got, updated, err)
		}
	}
}
