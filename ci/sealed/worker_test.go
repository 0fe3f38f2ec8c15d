//go:build integration && e2e

package sealed

import (
	"bytes"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/qemu"
	"imgbuild/internal/api/stickreport"
)

const dataVolume = `{variant: fcos, version: 1.5.0, storage: {
  luks: [{name: data, device: /dev/disk/by-id/virtio-DATA, clevis: {tpm2: true}}],
  filesystems: [{device: /dev/mapper/data, path: /var/lib/volumes, format: ext4, with_mount_unit: true}]}}`

// From an installer ISO, to a row that names its TPM.
func TestSealedWorker(t *testing.T) {
	s, board := newSite(t), qemu.NewBoard(t)
	write(t, filepath.Join(s.dir, "inventory.csv"), "name,tpm,labels\n"+boxName+","+board.TPMID(t)+",node-role.kubernetes.io/till\n")
	out := s.build(t, "worker", "iso,ostree", "--install-to=serial="+qemu.DiskSerial, "--butane", write(t, filepath.Join(t.TempDir(), "data.bu"), dataVolume))
	need.Run(t, "release", "create", out+"/worker.ostree", "--cluster", s.dir)
	next := s.buildReleases(t, "worker")
	s.startControlPlane(t)

	disk, data := qemu.Blank(t, 6<<30), qemu.Blank(t, 256<<20)
	// This processor has AES instructions. The other tests have none, and so the other cipher.
	vm := qemu.Start(t, s.lan, qemu.Machine{Firmware: qemu.SetupMode, Processor: "Westmere", Board: board, CDROM: out + "/worker.iso", Disk: disk,
		Others: map[string]string{"virtio-blk-pci,serial=DATA": data}, MemoryMiB: 2048})
	s.waitUnattended(t, vm, `imgbuild: Ready`)
	t.Logf("installed and Ready after %v", vm.Uptime())
	s.api.WaitNode(t, boxName, kube.Ready, kube.Labelled(map[string]string{"node-role.kubernetes.io/till": ""}))
	if listed := s.run(t, "nodes", "list"); !regexp.MustCompile(`(?m)^box +joined .* tpm +[0-9a-f]{64}$`).MatchString(listed) {
		t.Errorf("the box is not known by its TPM:\n%s", listed)
	}
	shell := s.login(t, boxAddress)
	shell.Run(t, "echo planted-on-the-root >/var/mine; echo planted-on-the-volume >/var/lib/volumes/mine; sync")
	shell.Expect(t, map[string]string{
		"findmnt -no SOURCE /var/lib/volumes": "/dev/mapper/data", "ls /var/lib/imgbuild/device*": "/var/lib/imgbuild/device-key.json",
		"ls /boot/config.ign": ".*No such file.*", "systemctl --failed --plain --no-legend": "",
	})

	t.Run("sticks", func(t *testing.T) { checkSticks(t, s, vm) })
	// The installer stays in, and hands over to the disk.
	s.powerCycle(t, vm)
	s.upgradeAndRollBack(t, vm, next)
	shell = s.login(t, boxAddress)
	shell.Expect(t, map[string]string{"cat /var/mine /var/lib/volumes/mine": "planted-on-the-root\nplanted-on-the-volume"})
	key := s.run(t, "nodes", "recovery-key", boxName)
	shell.Run(t, "printf "+key+" | cryptsetup open --test-passphrase --key-file=- --disable-external-tokens /dev/disk/by-partlabel/root")
	kubeletKey := shell.Run(t, "grep -A1 'BEGIN.*KEY' /var/lib/kubelet/pki/kubelet-client-current.pem | tail -1")
	vm.PowerOff()
	for _, file := range []string{disk, data} {
		if found := foundIn(t, file, "planted-on-the", kubeletKey, key, s.key.Public, "LUKS\xba\xbe"); len(found) != 1 || !strings.HasPrefix(found[0], "LUKS") {
			t.Errorf("a disk has %q, want only its LUKS header", found)
		}
	}
}

func checkSticks(t *testing.T, s *site, vm *qemu.VM) {
	unsigned := qemu.Volume(t, qemu.FAT, "STICK", map[string][]byte{
		"node.toml": []byte("[labels]\nfrom = 'thief'\n"), stickreport.MarkerFile: []byte(stickreport.Marker),
	})
	vm.Plug(t, unsigned)
	vm.WaitConsole(t, "this node is sealed, and the stick is not signed")
	signed := filepath.Join(t.TempDir(), "stick.img")
	s.run(t, "stick", "write", signed, "--label", "from=owner")
	vm.Plug(t, signed)
	s.api.WaitNode(t, boxName, kube.Labelled(map[string]string{"from": "owner"}))
	vm.Wait(t, "a report on the signed stick", func() bool {
		said, _ := exec.Command(need.Imgbuild(t), "stick", "read", signed).Output() // It fails while the box writes.
		return bytes.Contains(said, []byte(boxName))
	})
	if said := need.Run(t, "stick", "read", unsigned); !strings.Contains(said, "No machine has written") {
		t.Errorf("the unsigned stick has:\n%s", said)
	}
}
