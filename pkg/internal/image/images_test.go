package image

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/testutil/testneed"
	"imgbuild/pkg/nodeconfig"
)

const (
	diskSize        = 64 << 20
	partitionOffset = 3<<20 + 4096 // not on a cluster's edge
)

var (
	config = []byte(`{"ignition":{"version":"3.5.0"}}`)
	info   = Info{
		Commit:   "c0ffee",
		Image:    nodeconfig.Image{Version: nodeconfig.Version, Role: nodeconfig.Worker, Created: time.Unix(1e9, 0).UTC()},
		Packages: []Package{{"systemd", "257"}},
		Units:    []string{"ssh.service"},
	}
	// builders make a blank image of each format.
	builders = map[string]func(*testing.T) string{
		ISO:     func(t *testing.T) string { return newISO(t, must(ISOFiles(info))) },
		Raw:     newDisk,
		QCOW2:   func(t *testing.T) string { return convert(t, newDisk(t), QCOW2) },
		Vagrant: func(t *testing.T) string { return newArchive(t, nil, BoxDisk, convert(t, newDisk(t), QCOW2)) },
		OVA:     newOVA,
	}
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got error %v, want one with %q", err, part)
		}
	}
}

func run(t *testing.T, program string, args ...string) {
	t.Helper()
	testneed.Programs(t, program)
	if output, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, output)
	}
}

func tempFile(t *testing.T, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "image")
	check(t, os.WriteFile(path, content, 0o644))
	return path
}

// noise is text that compresses to a little over size bytes.
func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return hex.AppendEncode(nil, data)
}

func newISO(t *testing.T, files map[string][]byte, options ...string) string {
	t.Helper()
	tree, path := t.TempDir(), filepath.Join(t.TempDir(), "image")
	for name, content := range files {
		check(t, os.MkdirAll(filepath.Dir(filepath.Join(tree, name)), 0o755))
		check(t, os.WriteFile(filepath.Join(tree, name), content, 0o644))
	}
	run(t, "xorriso", append([]string{"-as", "mkisofs", "-R", "-J", "-o", path, tree}, options...)...)
	return path
}

// newDisk makes a sparse disk with a config partition and some data behind it.
func newDisk(t *testing.T) string { return newDiskWithPartitionAt(t, partitionOffset) }

func newDiskWithPartitionAt(t *testing.T, partitionOffset int64) string {
	t.Helper()
	entries := make([]gptEntry, 128)
	entry := &entries[bootlayout.ConfigPartition-1]
	entry.Type[0], entry.First, entry.Last = 1, uint64(partitionOffset/sectorSize), uint64(partitionOffset+PartitionSize)/sectorSize-1
	copy(entry.Name[:], utf16.Encode([]rune(PartitionName)))
	table := must(binary.Append(nil, binary.LittleEndian, entries))
	header := gptHeader{
		Magic: [8]byte([]byte(gptMagic)), Size: 92, Sector: 1, BackupSector: diskSize/sectorSize - 1,
		TableSector: 2, Entries: 128, EntrySize: 128, TableChecksum: crc32.ChecksumIEEE(table),
	}
	header.Checksum = crc32.ChecksumIEEE(must(binary.Append(nil, binary.LittleEndian, header)))

	file := must(os.Create(filepath.Join(t.TempDir(), "image")))
	defer file.Close()
	check(t, file.Truncate(diskSize))
	must(file.WriteAt(must(binary.Append(nil, binary.LittleEndian, header)), sectorSize))
	must(file.WriteAt(table, 2*sectorSize))
	must(file.WriteAt(must(BlankPartition(info)), partitionOffset))
	must(file.WriteAt(bytes.Repeat([]byte("root"), 1<<18), diskSize/2))
	return file.Name()
}

func convert(t *testing.T, src, format string, options ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "image")
	run(t, "qemu-img", append(append([]string{"convert", "-O", format}, options...), src, path)...)
	return path
}

func personalized(t *testing.T, src string, ignition []byte) string {
	t.Helper()
	dst := filepath.Join(t.TempDir(), "image")
	check(t, Personalize(t.Context(), src, dst, ignition, 0o644))
	return dst
}

func assertConfig(t *testing.T, image string, want []byte) Info {
	t.Helper()
	info, got, err := Read(image)
	check(t, err)
	if !bytes.Equal(got, want) {
		t.Fatalf("the image holds %.80q, want %.80q", got, want)
	}
	return info
}

func assertSameContent(t *testing.T, a, b string) {
	t.Helper()
	if !bytes.Equal(must(os.ReadFile(a)), must(os.ReadFile(b))) {
		t.Fatalf("%s and %s differ", a, b)
	}
}
