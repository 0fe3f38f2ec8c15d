package etcd

import (
	"bytes"
	"crypto/sha256"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/internal/sys/fileio"
)

func TestADamagedSnapshotIsNotKept(t *testing.T) {
	source := Data(t.TempDir())
	if _, err := fileio.Keep(filepath.Join(source.member(), "snap/db"), bytes.Repeat([]byte("page"), 1024), 0o600); err != nil {
		t.Fatal(err)
	}
	var copied bytes.Buffer
	if err := source.Snapshot(&copied); err != nil {
		t.Fatal(err)
	}
	whole := copied.Bytes()
	if digest := sha256.Sum256(whole[:len(whole)-sha256.Size]); !bytes.HasSuffix(whole, digest[:]) {
		t.Fatal("the copy does not end in its digest")
	}

	for name, snapshot := range map[string][]byte{"empty": nil, "cut short": whole[:len(whole)-1], "changed": append([]byte("P"), whole[1:]...)} {
		target := Data(t.TempDir())
		err := target.Stage(t.Context(), bytes.NewReader(snapshot))
		if left, _ := os.ReadDir(string(target)); err == nil || !strings.Contains(err.Error(), "damaged") || len(left) > 0 {
			t.Errorf("%s: got %v, and the files %v", name, err, left)
		}
	}
}
