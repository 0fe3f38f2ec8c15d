package backup

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/testutil/testneed"
)

func TestPruningKeepsTheNewestAndWhatIsNotItsOwn(t *testing.T) {
	start := time.Date(2027, 5, 3, 0, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		keep    int
		maxSize int64
		want    int
	}{{3, 1000, 3}, {9, 25, 2}, {9, 1000, 5}, {1, 1, 1}} {
		dir := t.TempDir()
		names := []string{"notes.txt", NameOf(start, "0000aaaa-1", "cp2"), NameOf(start, "0000bbbb-1", "cp1")}
		for day := 4; day >= 0; day-- {
			names = append(names, NameOf(start.AddDate(0, 0, day), "0000aaaa-1", "cp1"))
		}
		for _, name := range names {
			testneed.Must(t, os.WriteFile(filepath.Join(dir, name), make([]byte, 10), 0o600))
		}
		all := List(dir)
		testneed.Must(t, Prune(dir, all[len(all)-1], c.keep, c.maxSize))
		for i, name := range names {
			if want := i < 3+c.want; fileio.Exists(dir, name) != want {
				t.Errorf("%+v: want %s to exist: %t", c, name, want)
			}
		}
	}
}

func TestANameThatParsesIsSafeInAPath(t *testing.T) {
	for _, name := range []string{"../20270503T000000Z_0000aaaa_cp.backup", "20270503T000000Z_0000aaaa_a/../b.backup", "20271303T000000Z_0000aaaa_cp.backup"} {
		if _, valid := Parse(name); valid {
			t.Error(name, "passes")
		}
	}
}
