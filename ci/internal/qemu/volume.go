//go:build integration

package qemu

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/testutil/testneed"
)

// Filesystem is a file system that a stick may have.
type Filesystem string

// The filesystems of Volume.
const (
	FAT     Filesystem = "vfat"
	ExFAT   Filesystem = "exfat"
	Ext4    Filesystem = "ext4"
	ISO9660 Filesystem = "iso9660"
)

// Volume returns the image of a volume that holds files, by path.
func Volume(t testing.TB, filesystem Filesystem, label string, files map[string][]byte) string {
	t.Helper()
	dir, image := t.TempDir(), filepath.Join(t.TempDir(), "volume.img")
	for name, data := range files {
		path := filepath.Join(dir, name)
		testneed.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		testneed.Must(t, os.WriteFile(path, data, 0o644))
	}
	run := func(program string, args ...string) string {
		t.Helper()
		testneed.Programs(t, program)
		return need.Output(t, exec.Command(program, args...))
	}
	if filesystem == ISO9660 {
		run("xorriso", "-as", "mkisofs", "-volid", label, "-rational-rock", "-joliet", "-output", image, dir)
		return image
	}
	size := 16 << 20
	for _, data := range files {
		size += len(data)
	}
	run("truncate", "--size="+strconv.Itoa(size>>20)+"M", image)
	switch filesystem {
	case FAT:
		run("mkfs.fat", "-n", label, image)
		tops, _ := filepath.Glob(filepath.Join(dir, "*"))
		run("mcopy", append(append([]string{"-s", "-i", image}, tops...), "::")...)
	case Ext4:
		run("mkfs.ext4", "-q", "-L", label, "-d", dir, image)
	case ExFAT:
		// No tool fills an exFAT image, and not every kernel can mount one.
		run("mkfs.exfat", "-L", label, image)
		loop, mountPoint := strings.TrimSpace(run("losetup", "--find", "--show", image)), t.TempDir()
		defer run("losetup", "--detach", loop)
		run("mount.exfat-fuse", loop, mountPoint)
		defer run("umount", mountPoint)
		run("cp", "--recursive", dir+"/.", mountPoint)
	}
	return image
}

// Blank returns a sparse file of that size.
func Blank(t testing.TB, size int64) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "disk.img")
	testneed.Must(t, errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, size)))
	return path
}

// Loop returns a loop device over a file, until the test ends.
func Loop(t testing.TB, file string, flags ...string) string {
	t.Helper()
	need.Root(t)
	device := strings.TrimSpace(need.Output(t, exec.Command("losetup", append(flags, "--find", "--show", file)...)))
	t.Cleanup(func() { need.Output(t, exec.Command("losetup", "--detach", device)) })
	return device
}
