package uki

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/internal/testutil/testneed"
)

func TestAnOutlineGivesTheImageOnlyWithItsOwnOS(t *testing.T) {
	system := t.TempDir()
	put := func(name, text string) {
		testneed.Must(t, os.WriteFile(filepath.Join(system, name), []byte(text), 0o644))
	}
	locate := func(path string) (string, error) { return system + path, nil }
	put("kernel", "KERNEL")
	put("initramfs", "INITRAMFS")
	const image = "head INITRAMFS between KERNEL signature"
	outline, err := NewOutline([]byte(image), os.DirFS(system), "/kernel", "/initramfs")
	testneed.Must(t, err)
	var whole bytes.Buffer
	if err := outline.Fill(&whole, locate); err != nil || whole.String() != image {
		t.Errorf("it gives %q, %v", &whole, err)
	}
	put("kernel", "KERNAL")
	if outline.Fill(io.Discard, locate) == nil {
		t.Error("another kernel is taken")
	}
}

func TestTheESPAlwaysKeepsTheRunningImage(t *testing.T) {
	esp := ESP(t.TempDir())
	write := func(io.Writer) error { return nil }
	expect := func(err error, want string) {
		t.Helper()
		testneed.Must(t, err)
		var got []string
		for _, entry := range esp.entries() {
			if _, err := os.Stat(esp.path(entry.image)); err != nil {
				t.Error(err)
			}
			got = append(got, filepath.Base(entry.path)+"="+filepath.Base(entry.image))
		}
		if images, _ := filepath.Glob(esp.path(imageDir, "*")); strings.Join(got, " ") != want || len(images) > 2 {
			t.Errorf("the ESP has %q and %q, want %q", got, images, want)
		}
	}
	expect(esp.Init(nil, "a", write), "imgbuild-1.conf=a.efi")
	expect(esp.Try("a", "b", 2, write), "imgbuild-2+2.conf=b.efi imgbuild-1.conf=a.efi")
	expect(esp.Settle("b"), "imgbuild-2.conf=b.efi imgbuild-1.conf=a.efi")
	expect(esp.Try("b", "a", 2, nil), "imgbuild-3+2.conf=a.efi imgbuild-2.conf=b.efi")
	expect(esp.GiveUp(), "imgbuild-3+0.conf=a.efi imgbuild-2.conf=b.efi")
	expect(esp.Settle("b"), "imgbuild-2.conf=b.efi")
	if esp.Try("b", "c", 2, func(io.Writer) error { return errors.New("the disk is full") }) == nil {
		t.Error("an image that was not written is tried")
	}
	expect(nil, "imgbuild-2.conf=b.efi")
}
