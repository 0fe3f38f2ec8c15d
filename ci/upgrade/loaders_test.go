//go:build integration && e2e

package upgrade

import (
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/qemu"
)

const (
	espSize = 64 << 20
	// ageESP makes the loaders what an earlier release has left: other files, without MokManager or a date.
	ageESP     = "mount /run/imgbuild/disk/esp /mnt && rm -rf /mnt/EFI/SPARE /mnt/EFI/BOOT/mmx64.efi /mnt/EFI/BOOT/BUILT.TXT && umount /mnt"
	tryAgain   = "rm /var/lib/imgbuild/boot-loaders && sync && systemctl restart imgbuild-firstboot"
	updated    = "the boot loaders are now those of release 2"
	compareESP = "mount -o ro /run/imgbuild/disk/esp /mnt && for f in /usr/lib/imgbuild/efi/*; do cmp $f /mnt/EFI/BOOT/${f##*/}; done; umount /mnt"
)

func TestABootLoaderUpdateSurvivesAPowerCut(t *testing.T) {
	b := newBox(t, qemu.SecureBoot)
	shell := b.login(t)
	shell.Run(t, ageESP)
	second := b.release(t, 1, map[string][]byte{"/usr/etc/from-release": []byte("2")})
	shell.Run(t, "systemd-run imgbuild-firstboot upgrade "+b.lan.Serve(t, b.repository()))
	b.WaitConsole(t, "release 2 is on trial")
	shell = b.login(t)
	shell.Expect(t, map[string]string{"journalctl -b | grep -c 'boot loaders are now'": "0"})
	b.api.WaitNode(t, boxName, kube.Ready, settledOn(second))
	b.api.Expect(t, shell.Try, "journalctl -b -u imgbuild-firstboot", updated)
	shell.Expect(t, map[string]string{compareESP: ""})

	t.Run("after each write", func(t *testing.T) { b.replayAnUpdate(t, shell) })

	shell.Run(t, ageESP)
	b.Command(t, "block_set_io_throttle drive2 0 0 150000 0 0 0")
	shell.Run(t, tryAgain)
	shell.Run(t, "until ls /proc/$(systemctl show -P MainPID imgbuild-firstboot)/root/run/imgbuild/esp/EFI/SPARE/MMX64.EFI; do sleep 0.2; done; sleep 10")
	shell.Expect(t, map[string]string{"cat /var/lib/imgbuild/boot-loaders": ".*No such file.*"})
	b.PowerOff()
	b.PowerOn(t)
	b.WaitReady(t)
	shell = b.login(t)
	b.api.Expect(t, shell.Try, "journalctl -b -u imgbuild-firstboot", updated)
	shell.Expect(t, map[string]string{compareESP: ""})

	b.PowerOff()
	b.PowerOn(t)
	b.WaitReady(t)
	b.login(t).Expect(t, map[string]string{"od -An -tu1 -j4 /sys/firmware/efi/efivars/SecureBoot-*": "1", compareESP: ""})
}

// replayAnUpdate has the node update a copy of its ESP, on a disk whose writes QEMU records. Wherever the power
// had failed, that copy must have all of the old loaders or all of the new.
func (b *box) replayAnUpdate(t *testing.T, shell qemu.Shell) {
	disk, log := qemu.Blank(t, espSize), qemu.Blank(t, 0)
	b.Command(t, fmt.Sprintf(`drive_add 0 "if=none,id=esp,driver=blklogwrites,file.filename=%s,log.filename=%s,log-super-update-interval=1"`, disk, log))
	b.Command(t, "device_add usb-storage,drive=esp,serial=COPY")
	real := shell.Run(t, "readlink /run/imgbuild/disk/esp")
	defer shell.Run(t, "ln -sfn "+real+" /run/imgbuild/disk/esp")
	// This shim is another file, and has the same signatures.
	shell.Run(t, "until ls /dev/disk/by-id/*COPY*; do sleep 1; done; ln -sfn /dev/disk/by-id/*COPY* /run/imgbuild/disk/esp && "+
		"dd if="+real+" of=/run/imgbuild/disk/esp bs=1M conv=fsync,sparse && mount /run/imgbuild/disk/esp /mnt && "+
		"for f in /mnt/EFI/BOOT/*64.*; do echo older >>$f; done && umount /mnt")
	replayed := filepath.Join(t.TempDir(), "esp.img")
	need.Output(t, exec.Command("cp", disk, replayed))
	earlier, old := len(loggedWrites(t, log)), loadersIn(t, replayed)
	shell.Run(t, tryAgain+" && until test -e /var/lib/imgbuild/boot-loaders; do sleep 1; done")
	next := loadersIn(t, disk)
	if next == old {
		t.Fatal("nothing was updated")
	}
	file, err := os.OpenFile(replayed, os.O_WRONLY, 0)
	must(t, err)
	defer file.Close()
	writes := loggedWrites(t, log)[earlier:]
	for i, write := range writes {
		_, err := file.WriteAt(write.data, write.offset)
		must(t, err)
		if now := loadersIn(t, replayed); now != old && now != next {
			t.Fatalf("after write %d of %d, the loaders are:\n%s", i+1, len(writes), now)
		}
	}
	if loadersIn(t, replayed) != next {
		t.Error("the writes do not add up to the update")
	}
	t.Logf("the loaders were whole after each of %d writes", len(writes))
}

func loadersIn(t *testing.T, esp string) string {
	command := exec.Command("sh", "-c", `mcopy -i "$0" '::EFI/BOOT/*' . && sha256sum -- * && mtype -i "$0" ::EFI/debian/grub.cfg`, esp)
	command.Dir = t.TempDir()
	return need.Output(t, command)
}

type loggedWrite struct {
	offset int64
	data   []byte
}

// loggedWrites reads the format of dm-log-writes, in which each header has a sector to itself.
func loggedWrites(t *testing.T, path string) (writes []loggedWrite) {
	const sector, discard = 512, 4
	log, err := os.ReadFile(path)
	must(t, err)
	count, rest := binary.LittleEndian.Uint64(log[16:]), log[sector:]
	for range count {
		var entry struct{ Sector, Sectors, Flags int64 }
		_, err := binary.Decode(rest, binary.LittleEndian, &entry)
		must(t, err)
		if rest = rest[sector:]; entry.Sectors > 0 && entry.Flags&discard == 0 {
			writes, rest = append(writes, loggedWrite{entry.Sector * sector, rest[:entry.Sectors*sector]}), rest[entry.Sectors*sector:]
		}
	}
	return writes
}
