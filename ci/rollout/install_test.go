//go:build integration && e2e

package rollout

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/qemu"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/testutil/testneed"
)

func TestISOInstallsToOneDiskOfTwo(t *testing.T) {
	s, key := newSite(t, "name\n"), qemu.NewKey(t)
	s.lan.StartDHCP(t, testnet.DHCP{Router: true})
	s.found(t)
	// Without the fleet key, it joins by a stick. A copy of that is the smallest disk, and is never picked.
	iso := need.Build(t, "worker", "iso", "--cluster", need.Checkout(t, s.dir), "--ssh-key", key.File, "--install-to", "smallest")
	wiping, stick := filepath.Join(t.TempDir(), "wiping.iso"), filepath.Join(t.TempDir(), "join.img")
	s.run(t, 0, "personalize "+iso+" --wipe -o "+wiping, "loses all data")
	s.run(t, 0, "stick write "+stick+" --cluster "+s.dir+" --name till --label shop=7 --address 192.168.77.33/24 --gateway "+testnet.Host)
	target, other := qemu.Blank(t, 5<<30), qemu.Blank(t, 6<<30)
	shell(t, `for disk; do echo 'label: gpt
,' | sfdisk -q --no-tell-kernel "$disk"; mkfs.ext4 -qF -E offset=1048576 -d ../../docs "$disk" 100M; done`, target, other)
	shell(t, `for disk; do cp --sparse=always "$disk" "$disk.before"; done`, target, other, stick)
	shell(t, `cp "$1" "$1.plugged"`, stick)
	wantSame := func(disks ...string) {
		t.Helper()
		for _, disk := range disks {
			need.Output(t, exec.Command("qemu-img", "compare", "-f", "raw", "-F", "raw", disk, disk+".before"))
		}
	}
	machine := qemu.Machine{MAC: macOf(1).String(), Disk: target, Others: map[string]string{qemu.SATA: other, "ide-hd,bus=ide.3": stick}}

	t.Log("The ISO is a file on a stick, as with Ventoy, and finds other data.")
	asFile, files := machine, t.TempDir()
	shell(t, `xorriso -osirrox on -indev "$1" -extract /images "$2/images" -extract /boot/grub/grub.cfg "$2/grub.cfg"
		cat "$2/images/initrd.img" "$2/images/ignition.img" >"$2/initrd"`, iso, files)
	asFile.Kernel, asFile.Initramfs = files+"/images/vmlinuz", files+"/initrd"
	asFile.Args = "quiet console=ttyS0 " + regexp.MustCompile(`imgbuild.live=[^"]+`).FindString(string(readFile(t, files+"/grub.cfg")))
	asFile.Stick = qemu.Volume(t, qemu.ExFAT, "Ventoy", map[string][]byte{"linux/node.iso": readFile(t, iso)})
	vm := qemu.Start(t, s.lan, asFile)
	vm.WaitConsole(t, "imgbuild: boot failed.*"+qemu.DiskSerial+".* holds partitions .* is left alone")
	vm.PowerOff()
	wantSame(target, other, stick)

	t.Log("The ISO's files are on FAT, as after Rufus. It may wipe, and the power fails.")
	copied := machine
	copied.Firmware, copied.Stick = qemu.UEFI, qemu.Blank(t, 1<<30)
	shell(t, `xorriso -osirrox on -indev "$1" -extract / "$2/all"; mkfs.fat -F 32 "$3"; mcopy -s -i "$3" "$2"/all/* ::`, wiping, files, copied.Stick)
	vm = qemu.Start(t, s.lan, copied)
	vm.WaitConsole(t, "installing to")
	vm.Wait(t, "a part of the system on the disk", func() bool { return len(shell(t, `du -m "$1" | cut -f1`, target)) > 2 })
	vm.PowerOff()
	if exec.Command("sfdisk", "--dump", target).Run() == nil {
		t.Fatal("half a system has a partition table")
	}

	t.Log("The ISO that may not wipe starts over, and stays first in the boot order.")
	machine.Firmware, machine.CDROM = qemu.SecureBoot, iso
	vm = qemu.Start(t, s.lan, machine)
	vm.WaitConsole(t, "installed: restarting")
	t.Logf("installed after %v", vm.Uptime())
	vm.WaitConsole(t, "has this system already(?s:.*)first boot")
	vm.Plug(t, stick+".plugged")
	t.Logf("%s is Ready after %v", vm.WaitReady(t), vm.Uptime())
	if got := kubeclient.InternalIP(s.api.WaitNode(t, "till", kube.Ready, kube.Labelled(map[string]string{"shop": "7"}))); got != "192.168.77.33" {
		t.Errorf("it is at %s", got)
	}
	key.Login(t, s.lan, "root", "192.168.77.33").Expect(t, map[string]string{
		"systemctl is-system-running --wait; systemctl --failed --plain --no-legend": "running",
		"findmnt -no SOURCE /sysroot; df -BG --output=size /var | tail -1":           `/dev/vda5\s+5G`,
		"ostree fsck --quiet >/dev/null; echo $?":                                    "0",
		"cat /sys/kernel/security/lockdown":                                          `none \[integrity\].*`,
	})
	vm.PowerOff()
	if times := strings.Count(vm.Console(), "installing to"); times != 1 {
		t.Errorf("it was installed %d times", times)
	}
	wantSame(other, stick)

	t.Log("Another image starts the installed worker, and replaces it only with --wipe.")
	machine.Firmware, machine.CDROM = qemu.BIOS, filepath.Join(t.TempDir(), "next.iso")
	s.run(t, 0, "personalize "+iso+" --label next=yes -o "+machine.CDROM)
	vm = qemu.Start(t, s.lan, machine)
	vm.WaitConsole(t, "has another system")
	if name := vm.WaitReady(t); name != "till" || strings.Contains(vm.Console(), "installing to") {
		t.Errorf("the worker was installed again, and is %s", name)
	}
	vm.PowerOff()
	machine.CDROM = wiping
	qemu.Start(t, s.lan, machine).WaitConsole(t, "installing to")
}

func TestFlashedDisksBecomeDistinctNodes(t *testing.T) {
	s, key := newSite(t, "name,address,gateway,dns,vlan,bond\nbox1,,,,,\nbox2,192.168.77.32/24,192.168.77.1,192.168.77.53,20,all\n"), qemu.NewKey(t)
	s.lan.StartDHCP(t, testnet.DHCP{Router: true})
	s.found(t)
	raw := need.Build(t, "worker", "raw", "--compress")
	first, second := qemu.Loop(t, qemu.Blank(t, diskSize)), qemu.Loop(t, qemu.Blank(t, diskSize))
	// Old data lies wherever flash writes nothing.
	shell(t, `tr '\0' x </dev/zero | dd of="$1" bs=4M count=500 iflag=fullblock conv=fsync status=none`, first)
	s.run(t, 0, "flash --yes --next-row --cluster "+s.dir+" --ssh-key "+key.File+" "+raw+".zst "+first+" "+second,
		"as its system disk", "box1  verified", "box2  verified")

	vms := map[string]*qemu.VM{
		"box1": qemu.Start(t, s.lan, qemu.Machine{Disk: first, DiskDevice: qemu.NVMe, Card: "e1000e", CPUs: 1}),
		"box2": qemu.Start(t, s.lan, qemu.Machine{Disk: second, DiskDevice: qemu.SATA, Card: "rtl8139", CPUs: 1, VLAN: 20}),
	}
	expected := map[string]map[string]string{
		"box1": {"lsblk -dno TRAN; lsmod | grep -o ^e1000e": "nvme\ne1000e"},
		"box2": {"lsblk -dno TRAN; lsmod | grep -o ^8139cp": "sata\n8139cp",
			"ip -brief -4 address show vlan20; resolvectl dns vlan20": `vlan20@uplink .*192.168.77.32/24.*192.168.77.53`},
	}
	seen := map[string]bool{}
	for name, vm := range vms {
		t.Logf("%s is Ready after %v", vm.WaitReady(t), vm.Uptime())
		login := key.Login(t, s.lan, "root", kubeclient.InternalIP(s.api.WaitNode(t, name, kube.Ready)))
		login.Expect(t, expected[name])
		login.Expect(t, map[string]string{"dmesg | grep -ic 'ext4.*error'": "0"})
		for id := range strings.FieldsSeq(login.Run(t, "cat /etc/machine-id; lsblk -no UUID,PARTUUID; cut -d' ' -f2 /etc/ssh/*.pub")) {
			if seen[id] {
				t.Errorf("both have %s", id)
			}
			seen[id] = true
		}
	}
}

func TestBmaptoolTakesTheBlockMap(t *testing.T) {
	testneed.Programs(t, "bmaptool")
	raw, disk := need.Build(t, "worker", "raw"), qemu.Loop(t, qemu.Blank(t, diskSize))
	need.Run(t, "personalize", raw, "-o", raw, "--name", "mapped")
	wantPhrases(t, shell(t, `bmaptool copy "$1" "$2" 2>&1; cmp -n "$(stat -c %s "$1")" "$1" "$2"`, raw, disk), "discovered bmap file")
}
