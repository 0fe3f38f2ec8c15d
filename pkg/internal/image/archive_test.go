package image

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"imgbuild/internal/osimage/configarea"
)

func newArchive(t *testing.T, manifest []byte, diskName, disk string) string {
	t.Helper()
	var file bytes.Buffer
	archive := tar.NewWriter(&file)
	add := func(name string, data []byte) {
		check(t, archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(data)), Mode: 0o644}))
		must(archive.Write(data))
	}
	add(OVAManifest, manifest)
	add(diskName, must(os.ReadFile(disk)))
	check(t, archive.Close())
	return tempFile(t, file.Bytes())
}

func newOVA(t *testing.T) string {
	t.Helper()
	const partition = 3 << 20
	raw := must(os.OpenFile(newDiskWithPartitionAt(t, partition), os.O_WRONLY, 0))
	must(raw.WriteAt(must(hex.AppendDecode(nil, noise(configarea.SlotSize))), partition+configarea.SlotOffset))
	check(t, raw.Close())
	vmdk := convert(t, raw.Name(), "vmdk", "-o", "subformat=streamOptimized")
	check(t, BlankVMDK(vmdk))
	return newArchive(t, must(ManifestLine(OVADisk, bytes.NewReader(must(os.ReadFile(vmdk))))), OVADisk, vmdk)
}

func TestPersonalizedOVAIsWholeToOtherReaders(t *testing.T) {
	large, dir := noise(configarea.SlotCapacity*9/10), t.TempDir()
	run(t, "tar", "-xf", personalized(t, newOVA(t), large), "-C", dir)
	vmdk := must(os.ReadFile(filepath.Join(dir, OVADisk)))
	if got, want := string(must(os.ReadFile(filepath.Join(dir, OVAManifest)))), fmt.Sprintf("SHA256(disk.vmdk)= %x\n", sha256.Sum256(vmdk)); got != want {
		t.Errorf("the manifest is %q, want %q", got, want)
	}
	assertConfig(t, convert(t, filepath.Join(dir, OVADisk), Raw), large)

	// vSphere reads the grains as a stream, with no look at the tables.
	const overheadField = 64
	next, grains := int64(-1), 0
	for at := binary.LittleEndian.Uint64(vmdk[overheadField:]) * sectorSize; at < uint64(len(vmdk)); grains++ {
		sector, size := int64(binary.LittleEndian.Uint64(vmdk[at:])), uint64(binary.LittleEndian.Uint32(vmdk[at+8:]))
		if size == 0 {
			break
		} else if sector < next || sector >= diskSize/sectorSize {
			t.Fatalf("grain %d is for sector %d, after one that ends at %d", grains, sector, next)
		}
		next, at = sector+grainSize/sectorSize, at+(12+size+sectorSize-1)/sectorSize*sectorSize
	}
	if next <= diskSize/2/sectorSize {
		t.Errorf("the stream ends at sector %d, before the data behind the slot", next)
	}
}

func TestRepackedOVAIsReadAndNotPatched(t *testing.T) {
	vmdk := convert(t, personalized(t, newDiskWithPartitionAt(t, 3<<20), config), "vmdk", "-o", "subformat=streamOptimized")
	ova := newArchive(t, nil, OVADisk, vmdk)
	assertConfig(t, ova, config)
	wantError(t, Personalize(t.Context(), ova, ova, config, 0o600), "another tool")
}
