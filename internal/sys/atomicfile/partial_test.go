package atomicfile_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"imgbuild/internal/sys/atomicfile"
)

func TestAWriteRemovesWhatKilledWritersLeft(t *testing.T) {
	dir := t.TempDir()
	in := func(name string) string { return filepath.Join(dir, name) }
	running, err := atomicfile.Create(in("running"), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	defer running.Discard()
	err = errors.Join(
		os.WriteFile(in(".worker.iso.123.partial"), []byte("half"), 0o600),
		os.MkdirAll(in(".worker.pxe.456.partial/whole"), 0o700),
		os.WriteFile(in("download.partial"), nil, 0o600),
		os.WriteFile(in(".notes.partial"), nil, 0o600),
		atomicfile.Write(in("new"), nil, 0o600),
		running.Commit(),
	)
	if err != nil {
		t.Fatal(err)
	}
	for name, wanted := range map[string]bool{
		".worker.iso.123.partial": false, ".worker.pxe.456.partial": false,
		"download.partial": true, ".notes.partial": true, "running": true,
	} {
		if _, err := os.Stat(in(name)); (err == nil) != wanted {
			t.Errorf("%s exists: %v", name, err == nil)
		}
	}
}
