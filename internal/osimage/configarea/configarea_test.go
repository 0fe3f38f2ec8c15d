package configarea

import (
	"bytes"
	"compress/gzip"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/cavaliergopher/cpio"
)

var config = []byte(`{"ignition":{"version":"3.5.0"}}`)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func plainArchive(t *testing.T, files ...string) []byte {
	t.Helper()
	var members []member
	for _, name := range files {
		members = append(members, member{cpio.Header{Name: name, Mode: cpio.TypeReg | 0o600, Size: int64(len(config))}, config})
	}
	var plain bytes.Buffer
	if err := writeMembers(&plain, members); err != nil {
		t.Fatal(err)
	}
	return plain.Bytes()
}

func gzipped(t *testing.T, data []byte) []byte {
	t.Helper()
	var packed bytes.Buffer
	writer := must(gzip.NewWriterLevel(&packed, gzip.BestSpeed))
	_, err := writer.Write(data)
	if err := errors.Join(err, writer.Close()); err != nil {
		t.Fatal(err)
	}
	return packed.Bytes()
}

func partitionFile(t *testing.T, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "partition")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func personalizedPartition() []byte {
	partition := must(NewPartition([]byte("info")))
	copy(partition[SlotOffset:], must(NewSlot(must(Pack(config)))))
	return partition
}

func TestPackIsWhatTheKernelUnpacks(t *testing.T) {
	archive := must(Pack(config))
	if !bytes.HasPrefix(archive, []byte("\xfd7zXZ\x00\x00\x01")) {
		t.Errorf("not xz with CRC32: % x", archive[:8])
	}
	plain := string(must(decompress(archive)))
	if plain[:6] != "070701" || plain[14:22] != "00008180" || plain[110:121] != "config.ign\x00" {
		t.Errorf("not a newc archive of config.ign with mode 0600: %q", plain[:121])
	}
}

func TestUnpackReadsWhatOtherToolsWrite(t *testing.T) {
	plain := plainArchive(t, "etc/other", "config.ign")
	for name, archive := range map[string][]byte{"xz": must(Pack(config)), "plain": plain, "gzip": gzipped(t, plain)} {
		if got, err := Unpack(append(archive, make([]byte, 1001)...)); !bytes.Equal(got, config) {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
	if got, err := Unpack(make([]byte, 4096)); got != nil || err != nil {
		t.Errorf("blank: got %q, %v", got, err)
	}
}

func TestRepackKeepsOtherFiles(t *testing.T) {
	members := must(readMembers(must(Repack(plainArchive(t, "config.ign", "etc/net.nmconnection"), []byte("new")))))
	if len(members) != 2 || string(members[0].data) != "new" || members[1].header.Name != "etc/net.nmconnection" {
		t.Errorf("got %+v", members)
	}
}

func TestUnpackIsBounded(t *testing.T) {
	if _, err := Unpack(gzipped(t, make([]byte, MaxUnpackedSize+1))); err == nil || !strings.Contains(err.Error(), "more than 64 MiB") {
		t.Errorf("a bomb gave %v", err)
	}
	for _, size := range []string{"-0000001", "FFFFFFFF"} {
		archive := plainArchive(t, "config.ign")
		copy(archive[54:], size)
		if _, err := Unpack(archive); err == nil {
			t.Errorf("the size %s was accepted", size)
		}
	}
}

func TestDamagedArchiveNeverGivesAnotherConfig(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	archive := must(Pack(config))
	for i := 1; i < len(archive); i++ {
		flipped := bytes.Clone(archive)
		flipped[i] ^= 1 << random.IntN(8)
		for _, area := range [][]byte{flipped, archive[:i]} {
			if got, err := Unpack(area); err == nil && !bytes.Equal(got, config) {
				t.Fatalf("damage at byte %d of %d gave %q", i, len(area), got)
			}
		}
	}
}

func TestBlankPartitionHasNoConfigAndNoZeroSector(t *testing.T) {
	partition := must(NewPartition([]byte("info")))
	if len(partition) != PartitionSize || bytes.Contains(partition, make([]byte, 512)) {
		t.Error("the partition has the wrong size or a run of zeros")
	}
	if got, err := ReadPartition(partitionFile(t, partition)); got != nil || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestEraseWipesTheConfigAndKeepsTheInfo(t *testing.T) {
	interrupted := personalizedPartition()
	copy(interrupted[SlotOffset:], must(encodeRecord(kindErased, nil, headerSize)))
	if got, err := ReadPartition(partitionFile(t, personalizedPartition())); !bytes.Equal(got, config) {
		t.Fatalf("before erasing: %q, %v", got, err)
	}
	for name, before := range map[string][]byte{"whole": personalizedPartition(), "after a power cut": interrupted} {
		path := partitionFile(t, before)
		if err := errors.Join(ErasePartition(path), ErasePartition(path)); err != nil {
			t.Fatal(err)
		}
		after := must(os.ReadFile(path))
		got := must(ParsePartition(bytes.NewReader(after)))
		if string(got.Info) != "info" || !got.Erased || len(got.Archive) > 0 || bytes.Contains(after, []byte("7zXZ")) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestEraseFillsTheWholeSlotInLittleMemory(t *testing.T) {
	full := append(must(NewPartition([]byte("info")))[:SlotOffset], must(NewSlot(bytes.Repeat([]byte("s"), SlotCapacity)))...)
	path := partitionFile(t, full)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	if err := ErasePartition(path); err != nil {
		t.Fatal(err)
	}
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > SlotSize/4 {
		t.Errorf("erasing allocated %d bytes", allocated)
	}
	if want := append(full[:SlotOffset], must(encodeRecord(kindErased, nil, SlotSize))...); !bytes.Equal(must(os.ReadFile(path)), want) {
		t.Error("the partition is not its description and an erased slot")
	}
}

func TestAppliedConfigStaysUntilItIsErased(t *testing.T) {
	path := partitionFile(t, personalizedPartition())
	if err := MarkApplied(path); err != nil {
		t.Fatal(err)
	}
	marked := must(ParsePartition(bytes.NewReader(must(os.ReadFile(path)))))
	if !marked.Booted || marked.Erased || !bytes.Equal(must(ReadPartition(path)), config) {
		t.Errorf("got %+v", marked)
	}
	if err := errors.Join(ErasePartition(path), MarkApplied(path)); err != nil {
		t.Fatal(err)
	}
	if erased := must(ParsePartition(bytes.NewReader(must(os.ReadFile(path))))); !erased.Booted || !erased.Erased {
		t.Errorf("got %+v", erased)
	}
}

func TestEraseRefusesAnotherDevice(t *testing.T) {
	content := bytes.Repeat([]byte("data"), PartitionSize/4)
	path := partitionFile(t, content)
	if err := ErasePartition(path); err == nil || !bytes.Equal(must(os.ReadFile(path)), content) {
		t.Errorf("the device was written, or no error came: %v", err)
	}
}

func TestDamagedPartitionNamesTheCause(t *testing.T) {
	for offset, want := range map[int]string{
		0: "header is missing", 16: "format version", SlotOffset + 27: "impossible length",
		headerSize: "checksum", SlotOffset + 20: "checksum", SlotOffset + headerSize + 9: "checksum",
	} {
		partition := personalizedPartition()
		partition[offset] ^= 0x40
		if _, err := ReadPartition(partitionFile(t, partition)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("damage at %d gave %v, want %q", offset, err, want)
		}
	}
	if _, err := ReadPartition(partitionFile(t, personalizedPartition()[:SlotOffset+600])); err == nil || !strings.Contains(err.Error(), "cut short") {
		t.Errorf("a short partition gave %v", err)
	}
}
