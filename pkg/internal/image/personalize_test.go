package image

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"syscall"
	"testing"

	"imgbuild/internal/osimage/configarea"
)

func eachFormat(t *testing.T, test func(t *testing.T, format, blank string)) {
	for format, build := range builders {
		t.Run(format, func(t *testing.T) { test(t, format, build(t)) })
	}
}

func TestConfigAndInfoAreReadBack(t *testing.T) {
	eachFormat(t, func(t *testing.T, format, blank string) {
		want := info
		want.Version, want.Format = InfoVersion, format
		if got := assertConfig(t, personalized(t, blank, config), config); !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
		assertConfig(t, blank, nil)
	})
}

func TestPersonalizingInPlaceLeavesNoTraceOfTheOldConfig(t *testing.T) {
	eachFormat(t, func(t *testing.T, _, blank string) {
		image := personalized(t, blank, noise(100<<10))
		check(t, Personalize(t.Context(), image, image, config, 0o600))
		assertSameContent(t, image, personalized(t, blank, config))
		if mode := must(os.Stat(image)).Mode(); mode != 0o600 {
			t.Errorf("the mode is %v", mode)
		}
	})
}

func TestReaderSeesWhatIsWritten(t *testing.T) {
	eachFormat(t, func(t *testing.T, _, blank string) {
		var seen []byte
		dst := filepath.Join(t.TempDir(), "image")
		check(t, PersonalizeAndRead(t.Context(), blank, dst, noise(100<<10), 0o600, func(_ context.Context, content io.Reader) (err error) {
			seen, err = io.ReadAll(content)
			return err
		}))
		if !bytes.Equal(seen, must(os.ReadFile(dst))) {
			t.Error("the reader saw other bytes")
		}
	})
}

func TestInterruptionKeepsTheOldOutput(t *testing.T) {
	dst := tempFile(t, []byte("old"))
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	if err := Personalize(ctx, newDisk(t), dst, config, 0o644); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	if files := must(os.ReadDir(filepath.Dir(dst))); len(files) != 1 || string(must(os.ReadFile(dst))) != "old" {
		t.Errorf("the folder holds %v", files)
	}
}

func TestTooLargeAConfigGetsBothSizes(t *testing.T) {
	large := noise(isoAreaSize)
	sizes := []string{fmt.Sprint(len(must(configarea.Pack(large)))), "262144", "disk format"}
	wantError(t, Fits(ISO, large), sizes...)
	check(t, errors.Join(Fits(ISO, config), Fits(QCOW2, large), Fits(OSTree, large)))
	// The folder does not exist, so this is refused before any writing.
	wantError(t, Personalize(t.Context(), builders[ISO](t), filepath.Join(t.TempDir(), "no", "file"), large, 0o644), sizes...)
}

func TestRawCopyKeepsHolesAndOtherData(t *testing.T) {
	blank := newDisk(t)
	image := personalized(t, blank, config)
	blocks := func(path string) int64 { return must(os.Stat(path)).Sys().(*syscall.Stat_t).Blocks }
	if blocks(image) > 2*blocks(blank) {
		t.Errorf("the copy takes %d blocks, the original %d", blocks(image), blocks(blank))
	}
	before, after := must(os.ReadFile(blank)), must(os.ReadFile(image))
	partition := after[partitionOffset:][:PartitionSize]
	if got, err := configarea.ReadPartition(tempFile(t, partition)); !bytes.Equal(got, config) {
		t.Errorf("a node reads %q, %v", got, err)
	}
	copy(partition, before[partitionOffset:])
	if !bytes.Equal(before, after) {
		t.Error("bytes outside the partition changed")
	}
}

func TestBootedDiskIsNotPersonalized(t *testing.T) {
	disk := must(os.ReadFile(personalized(t, newDisk(t), config)))
	partition := tempFile(t, disk[partitionOffset:][:PartitionSize])
	check(t, configarea.ErasePartition(partition))
	copy(disk[partitionOffset:], must(os.ReadFile(partition)))
	image := tempFile(t, disk)
	if got := assertConfig(t, image, nil); !got.Erased || got.Commit != info.Commit {
		t.Errorf("got %+v", got)
	}
	wantError(t, Personalize(t.Context(), image, image, config, 0o644), "already booted")
}

func TestQEMUSeesThePatchedQCOW2AsThePatchedDisk(t *testing.T) {
	blank, large := newDisk(t), noise(200<<10)
	want := personalized(t, blank, large)
	for _, options := range []string{"compat=1.1", "compat=0.10", "cluster_size=512", "cluster_size=2M", "preallocation=metadata", "lazy_refcounts=on"} {
		t.Run(options, func(t *testing.T) {
			image := personalized(t, convert(t, blank, QCOW2, "-o", options), large)
			run(t, "qemu-img", "check", image)
			run(t, "qemu-img", "compare", image, want)
		})
	}
}

func TestOtherKindsOfQCOW2AreRefused(t *testing.T) {
	blank := newDisk(t)
	snapshot, overlay := convert(t, blank, QCOW2), filepath.Join(t.TempDir(), "overlay")
	run(t, "qemu-img", "snapshot", "-c", "first", snapshot)
	run(t, "qemu-img", "create", "-f", QCOW2, "-F", Raw, "-b", blank, overlay)
	for cause, image := range map[string]string{
		"is compressed": convert(t, blank, QCOW2, "-c"),
		"subclusters":   convert(t, blank, QCOW2, "-o", "extended_l2=on"),
		"snapshots":     snapshot,
		"backing file":  overlay,
	} {
		wantError(t, Personalize(t.Context(), image, image, config, 0o644), cause, "qemu-img convert")
	}
}

func TestOSTreeFolderIsRead(t *testing.T) {
	dir := t.TempDir()
	_, _, err := Read(dir)
	wantError(t, err, "folder without imgbuild.json")
	check(t, WriteFolderInfo(dir, OSTree, info))
	check(t, os.WriteFile(dir+OSTreeConfigSuffix, config, 0o600))
	if got := assertConfig(t, dir, config); got.Format != OSTree || got.Commit != info.Commit {
		t.Errorf("got %+v", got)
	}
	if files, err := os.ReadDir(dir); err != nil || len(files) != 1 {
		t.Errorf("the folder, which is made to be served, has %v (%v)", files, err)
	}
	// Version 1 of the folder had the config inside.
	check(t, os.Rename(dir+OSTreeConfigSuffix, filepath.Join(dir, "config.ign")))
	assertConfig(t, dir, config)
	check(t, os.WriteFile(filepath.Join(dir, FolderInfoFile), []byte(`{"version":2,"commit":{}}`), 0o644))
	_, _, err = Read(dir)
	wantError(t, err, "format version 2")
}

func TestWhatIsNoImageIsRefused(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "pipe")
	check(t, syscall.Mkfifo(pipe, 0o600))
	for path, want := range map[string]string{
		pipe:                            "not a regular file",
		pipe + ".absent":                "no such file",
		tempFile(t, nil):                "not an ISO",
		tempFile(t, noise(64<<10)):      "not an ISO",
		tempFile(t, []byte("\x1f\x8b")): "unpack it",
	} {
		_, _, err := Read(path)
		wantError(t, err, path, want)
	}
}

func TestTruncatedImageIsRefused(t *testing.T) {
	eachFormat(t, func(t *testing.T, _, image string) {
		size := must(os.Stat(image)).Size()
		for _, cut := range []int64{size - 100<<10, size / 2, 40 << 10} {
			check(t, os.Truncate(image, cut))
			_, _, err := Read(image)
			wantError(t, err, "cut short")
		}
	})
}

// spy records which bytes of an image are looked at.
type spy struct {
	data  []byte
	reads []extent
}

func (s *spy) ReadAt(p []byte, offset int64) (int, error) {
	s.reads = append(s.reads, extent{offset, int64(len(p))})
	return bytes.NewReader(s.data).ReadAt(p, offset)
}

func TestDamageNeverPanicsNorPointsOutsideTheFile(t *testing.T) {
	openers := map[string]func(*io.SectionReader) (medium, error){ISO: openISO, Raw: openRaw, QCOW2: openQCOW2, Vagrant: openArchive, OVA: openArchive}
	eachFormat(t, func(t *testing.T, format, blank string) {
		clean := &spy{data: must(os.ReadFile(personalized(t, blank, config)))}
		size := int64(len(clean.data))
		must(openers[format](io.NewSectionReader(clean, 0, size)))

		random := rand.New(rand.NewPCG(1, 2))
		refused := 0
		for range 2000 {
			read := clean.reads[random.IntN(len(clean.reads))]
			target := &clean.data[read.offset+random.Int64N(min(read.length, 400))]
			original := *target
			*target = byte(random.Uint32())
			m, err := openers[format](io.NewSectionReader(bytes.NewReader(clean.data), 0, size))
			*target = original
			if err != nil {
				refused++
				continue
			}
			for _, part := range m.area {
				if !part.within(size) {
					t.Fatalf("would write at %+v in a file of %d bytes", part, size)
				}
			}
		}
		if refused == 0 {
			t.Error("no damage was noticed")
		}
	})
}
