package initrd

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/testutil/testneed"
)

// twoDisks is a machine whose disks sda and sdb were written from one image. Their partitions are files.
type twoDisks struct {
	*testing.T
	devices, blockDir string
}

const imageBootUUID = "11111111-1111-4111-8111-111111111111"

func newTwoDisks(t *testing.T) twoDisks {
	testneed.Programs(t, "blkid", "mkfs.ext4", "mkfs.fat", "tune2fs", "fatlabel")
	m := twoDisks{t, t.TempDir(), t.TempDir()}
	sysfs := t.TempDir()
	for _, name := range []string{"sda", "sdb"} {
		for number := bootlayout.BIOSPartition; number <= bootlayout.RootPartition; number++ {
			partition := fmt.Sprint(name, number)
			dir := filepath.Join(sysfs, name, partition)
			m.check(errors.Join(os.MkdirAll(dir, 0o755), os.Symlink(dir, filepath.Join(m.blockDir, partition))))
			m.check(os.WriteFile(dir+"/partition", fmt.Append(nil, number), 0o644))
		}
		m.run("mkfs.fat", "--invariant", "-n", "EFI-SYSTEM", "-C", m.file(name, bootlayout.ESPPartition), "1024")
		ext4 := func(number int, label, uuid string) {
			m.run("mkfs.ext4", "-q", "-L", label, "-U", uuid, "-O", "metadata_csum_seed", m.file(name, number), "4M")
		}
		ext4(bootlayout.BootPartition, "boot", imageBootUUID)
		ext4(bootlayout.RootPartition, "root", "22222222-2222-4222-8222-222222222222")
	}
	// The real blkid looks at these files, in place of the host's disks.
	blkid, err := exec.LookPath("blkid")
	m.check(err)
	programs := t.TempDir()
	m.check(os.WriteFile(programs+"/blkid", fmt.Appendf(nil, "#!/bin/sh\nexec %s \"$@\" %s/*\n", blkid, m.devices), 0o755))
	t.Setenv("PATH", programs+":"+os.Getenv("PATH"))
	return m
}

func (m twoDisks) check(err error) {
	m.Helper()
	if err != nil {
		m.Fatal(err)
	}
}

func (m twoDisks) run(program string, args ...string) string {
	m.Helper()
	said, err := exec.CommandContext(m.Context(), program, args...).CombinedOutput()
	if err != nil {
		m.Fatalf("%s: %v\n%s", program, err, said)
	}
	return string(said)
}

func (m twoDisks) file(name string, number int) string {
	return filepath.Join(m.devices, fmt.Sprint(name, number))
}

// firstBoot renews the IDs of a disk.
func (m twoDisks) firstBoot(name string) {
	booted := disk{partitions: map[int]partition{}}
	for number := bootlayout.BIOSPartition; number <= bootlayout.RootPartition; number++ {
		booted.partitions[number] = partition{name: ".." + m.file(name, number)} // Names are relative to /dev.
	}
	m.check(booted.renewFilesystemIDs(m.Context()))
}

// uuids are by partition, in the order sda2, sda4, sda5, sdb2, sdb4, sdb5.
func (m twoDisks) uuids() []string {
	return strings.Fields(m.run("blkid", "--cache-file", "/dev/null", "--match-tag", "UUID", "--output", "value"))
}

func TestOnlyTheBootedDiskCountsBesideAnOldInstallation(t *testing.T) {
	m := newTwoDisks(t)
	if found, err := diskWithVolume(t.Context(), m.blockDir, "UUID="+imageBootUUID); err == nil {
		t.Errorf("of two copies, it took %s", found.name)
	}
	wantDisk := func(uuid, name string) {
		t.Helper()
		found, err := diskWithVolume(t.Context(), m.blockDir, "UUID="+uuid)
		if root := found.device(bootlayout.RootPartition); err != nil || root != "/dev/"+name+"5" {
			t.Errorf("booted from %s, the root is %s (%v)", name, root, err)
		}
	}
	m.firstBoot("sda")
	wantDisk(imageBootUUID, "sdb")

	m.firstBoot("sdb")
	uuids, distinct := m.uuids(), map[string]bool{}
	for _, uuid := range uuids {
		distinct[uuid] = true
	}
	if len(distinct) != 6 {
		t.Fatalf("six file systems have the IDs %v", uuids)
	}
	wantDisk(uuids[1], "sda")
	wantDisk(uuids[4], "sdb")
}
