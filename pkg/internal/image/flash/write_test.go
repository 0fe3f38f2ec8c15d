package flash

import (
	"bytes"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"imgbuild/internal/testutil/testneed"
	"imgbuild/pkg/internal/progress"
)

// stick has room for len(cells), whatever size it claims.
type stick struct {
	mutex sync.Mutex
	cells []byte
	// forgets drops what is written past its room. Otherwise that wraps round.
	forgets bool
	// pulledAfter that many writes, unless it is 0.
	pulledAfter, writes int
}

func (s *stick) WriteAt(data []byte, offset int64) (int, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.writes++
	if s.pulledAfter > 0 && s.writes > s.pulledAfter {
		return 0, syscall.EIO
	}
	if !s.forgets || offset < int64(len(s.cells)) {
		copy(s.cells[offset%int64(len(s.cells)):], data)
	}
	return len(data), nil
}

func (s *stick) ReadAt(data []byte, offset int64) (int, error) {
	clear(data)
	if !s.forgets || offset < int64(len(s.cells)) {
		copy(data, s.cells[offset%int64(len(s.cells)):])
	}
	return len(data), nil
}

func (*stick) Sync() error { return nil }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(data)
	return data
}

func open(t *testing.T, path string) *Image {
	image, err := Open(t.Context(), path, progress.New(io.Discard))
	check(t, err)
	t.Cleanup(image.Close)
	return image
}

func shell(t *testing.T, script string) {
	t.Helper()
	testneed.Programs(t, "sfdisk")
	if said, err := exec.CommandContext(t.Context(), "sh", "-ec", script).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, said)
	}
}

func TestAPulledOrLyingStickFailsAndCannotBoot(t *testing.T) {
	const claimed = 64 << 20
	path, content := filepath.Join(t.TempDir(), "image"), noise(12<<20+100)
	check(t, os.WriteFile(path, content, 0o644))
	for name, c := range map[string]struct {
		*stick
		want string
	}{
		"honest":                 {&stick{cells: make([]byte, claimed)}, ""},
		"wraps inside the image": {&stick{cells: make([]byte, 8<<20)}, "smaller than it says"},
		"wraps past the image":   {&stick{cells: make([]byte, 32<<20)}, "smaller than it says"},
		"forgets past the image": {&stick{cells: make([]byte, 48<<20), forgets: true}, "smaller than it says"},
		"pulled":                 {&stick{cells: noise(claimed), pulledAfter: 2}, "pulled out"},
	} {
		job := newJob(open(t, path), c.stick, claimed, Patch{chunkSize - 2, []byte("mine")}, true)
		err := job.write(t.Context())
		if err == nil {
			err = job.readBack(t.Context())
		}
		switch {
		case c.want == "":
			want := bytes.Clone(content)
			copy(want[chunkSize-2:], "mine")
			if err != nil || !bytes.HasPrefix(c.cells, want) {
				t.Errorf("%s: %v, or it holds something else", name, err)
			}
		case err == nil || !strings.Contains(err.Error(), c.want):
			t.Errorf("%s: %v", name, err)
		case bytes.Count(c.cells[:tableSize], []byte{0}) != tableSize:
			t.Errorf("%s: it keeps a partition table", name)
		}
	}
}

// The image has holes where zeros count, and the disk is full of old data.
func TestOnlyUsedBlocksAreWrittenAndTheFilesystemIsWhole(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("TMPDIR", t.TempDir())
	check(t, os.Mkdir("tree", 0o755))
	check(t, os.WriteFile("tree/data", noise(3<<20), 0o644))
	shell(t, `truncate -s 530M dense; printf 'label: gpt\nstart=2048, size=524M\n' | sfdisk -q --no-tell-kernel dense
		mkfs.ext4 -qF -b 4096 -J size=4 -N 2000 -E offset=1048576 -d tree dense 524M; cp --sparse=always dense image
		tr '\0' x </dev/zero | head -c 540M >disk`)
	image := open(t, "image")
	if image.Used() > 30<<20 {
		t.Errorf("%d bytes count as used", image.Used())
	}
	targets, err := OpenTargets([]string{"disk"}, image)
	check(t, err)
	defer CloseAll(targets)
	check(t, Run(t.Context(), image, targets, []Patch{{}}, true, progress.New(io.Discard))[0])
	shell(t, `e2fsck -fn 'disk?offset=1048576'; debugfs -R 'dump data copy' 'disk?offset=1048576'; cmp copy tree/data
		debugfs -R 'dump <8> journal' 'disk?offset=1048576'; test -s journal; if grep -q xxxxxxxx journal; then exit 1; fi
		test "$(tail -c 1M disk | tr -d '\0' | wc -c)" = 0; tail -c +500M disk | head -c 8 | grep -q xxxxxxxx`)
}

func TestCompressedImagesAreUnpackedOrRefusedWhole(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("TMPDIR", t.TempDir())
	content := append(noise(70_000), make([]byte, 600_000)...)
	check(t, os.WriteFile("image", content, 0o644))
	shell(t, "gzip -k image; xz -k image; head -c -9 image.gz >cut.gz; head -c -900 image.xz >cut.xz")
	for _, suffix := range []string{".gz", ".xz"} {
		if got, _ := os.ReadFile(open(t, "image"+suffix).Path()); !bytes.Equal(got, content) {
			t.Errorf("%s gives other bytes", suffix)
		}
		if _, err := Open(t.Context(), "cut"+suffix, progress.New(io.Discard)); err == nil || !strings.Contains(err.Error(), "download it again") {
			t.Errorf("%s that is cut short: %v", suffix, err)
		}
	}
	if left, _ := os.ReadDir(os.Getenv("TMPDIR")); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}
