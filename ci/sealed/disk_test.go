//go:build integration && e2e

package sealed

import (
	"bytes"
	"debug/pe"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/testutil/testneed"
)

type partition struct{ start, size int64 }

func partitionOf(t testing.TB, disk string, number int) (p partition) {
	t.Helper()
	testneed.Programs(t, "partx")
	_, err := fmt.Sscan(need.Output(t, exec.Command("partx", "--noheadings", "--output=START,SECTORS", fmt.Sprint("--nr=", number), disk)), &p.start, &p.size)
	must(t, err)
	return partition{p.start * bootlayout.SectorSize, p.size * bootlayout.SectorSize}
}

// esp is the ESP of a disk, as mtools names it.
type esp string

func espOf(t testing.TB, disk string) esp {
	testneed.Programs(t, "mcopy")
	return esp(fmt.Sprint(disk, "@@", partitionOf(t, disk, bootlayout.ESPPartition).start))
}

func (e esp) mtools(t testing.TB, program string, args ...string) string {
	t.Helper()
	return need.Output(t, exec.Command(program, append([]string{"-i", string(e)}, args...)...))
}

func (e esp) write(t testing.TB, path, content string) {
	t.Helper()
	e.mtools(t, "mcopy", "-o", write(t, filepath.Join(t.TempDir(), "file"), content), "::"+path)
}

// bootImage returns the path and the content of the one signed image.
func (e esp) bootImage(t testing.TB) (path string, content []byte) {
	t.Helper()
	path = strings.TrimPrefix(strings.TrimSpace(e.mtools(t, "mdir", "-b", "::EFI/imgbuild/*.efi")), "::")
	return path, []byte(e.mtools(t, "mtype", "::"+path))
}

// section returns a part of a signed image. It shares the image's memory.
func section(t testing.TB, image []byte, name string) []byte {
	t.Helper()
	file, err := pe.NewFile(bytes.NewReader(image))
	must(t, err)
	if found := file.Section(name); found != nil {
		return image[found.Offset:][:found.VirtualSize]
	}
	t.Fatalf("the image has no section %s", name)
	return nil
}
