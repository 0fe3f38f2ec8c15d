//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/qemu"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/testutil/testneed"
)

const diskButane = `
variant: fcos
version: 1.6.0
passwd:
  users: [{name: core, groups: [sudo], ssh_authorized_keys: [%q]}]
storage:
  files:
    - {path: /etc/boots, append: [{inline: "Ignition ran\n"}]}
    - {path: /etc/contested, contents: {inline: embedded}}
systemd:
  units:
    - name: hello@.service
      contents: "[Service]\nExecStart=touch /run/hello-%%i\n[Install]\nWantedBy=multi-user.target\n"
    - {name: hello@world.service, enabled: true}
`

// addOnNetwork is what a stock cluster's network add-on would install.
const addOnNetwork = `{"cniVersion": "1.0.0", "name": "add-on", "plugins": [
	{"type": "ptp", "ipam": {"type": "host-local", "subnet": "172.31.200.0/24"}}]}`

// A raw image on a larger disk, on BIOS. It joins a plain kubeadm cluster with that cluster's
// join command, loses power, and is the same node afterwards.
func TestDiskJoinsKubeadmClusterAndReboots(t *testing.T) {
	lan, key := newLAN(t), qemu.NewKey(t)
	controlPlane, admin := nsnode.StartKubeadm(t, lan, nsnode.Build(t, "controlplane"), endpoint)
	api := kube.New(t, lan, admin)
	api.Timeout = qemu.Timeout
	disk := need.Build(t, "worker", "raw", "--ssh-key", key.File, "--butane", writeTemp(t, "disk.bu", fmt.Sprintf(diskButane, key.Public)))
	must(t, os.Truncate(disk, 20<<30))
	idsBefore := diskIDs(t, disk)
	// Another image's disk has the same labels, and must count for nothing.
	other := need.Build(t, "controlplane", "raw")

	vm := qemu.Start(t, lan, qemu.Machine{Disk: disk, Others: map[string]string{qemu.SATA: other},
		FirmwareConfig: writeTemp(t, "fw.ign", fmt.Sprintf(outsideConfig, "firmware"))})
	vm.Plug(t, qemu.Volume(t, qemu.Ext4, "JOIN", map[string][]byte{
		"join.txt": []byte(controlPlane.Run(t, "kubeadm", "token", "create", "--print-join-command")),
	}))
	name := vm.WaitConsole(t, `imgbuild: Joined: (\S+) .*network add-on`)[1]
	t.Logf("worker, raw disk, BIOS: power-on to joined to a kubeadm cluster in %v", vm.Uptime())
	address := addressOf(t, api.WaitNode(t, name))
	key.Login(t, lan, "core", address).Run(t, "echo '"+addOnNetwork+"' | sudo tee /etc/cni/net.d/10-add-on.conflist")
	before := api.WaitNode(t, name, kube.Ready)
	api.RunPod(t, name)

	const identity = "cat /etc/machine-id /etc/ssh/ssh_host_ed25519_key.pub; readlink /var/lib/kubelet/pki/kubelet-client-current.pem; lsblk -no UUID /dev/vda"
	shell := key.Login(t, lan, "root", address)
	shell.Expect(t, bootedFromBIOS)
	shell.Expect(t, healthySystem)
	shell.Expect(t, map[string]string{
		"cat /etc/contested; ls /run/hello-world":           "firmware/run/hello-world",
		"df -BG --output=size /var | tail -1":               "(19|20)G",
		"grep -A1 ^clusterDNS /var/lib/kubelet/config.yaml": ".*" + nsnode.KubeadmDNSServer + ".*",
	})
	identityBefore := shell.Run(t, "echo edited >/etc/contested; sync; "+identity)

	vm.PowerOff()
	checkOffline(t, disk, idsBefore)
	vm.PowerOn(t)
	if again := vm.WaitReady(t); again != name {
		t.Fatalf("after a power cut %s is called %s", name, again)
	}
	t.Logf("the same disk after a power cut: Ready in %v", vm.Uptime())
	if after := api.WaitNode(t, name, kube.Ready, kube.RebootedSince(before)); after.UID != before.UID {
		t.Error("the Node was made anew")
	}
	shell = key.Login(t, lan, "root", address)
	if now := shell.Run(t, identity); now != identityBefore {
		t.Errorf("the identity changed from\n%s\nto\n%s", identityBefore, now)
	}
	shell.Expect(t, healthySystem)
	shell.Expect(t, map[string]string{"cat /etc/boots /etc/contested": "Ignition ran\nedited", "grep -c ignition /proc/cmdline": "0"})
	if strings.Contains(vm.Console(), "Ignition") {
		t.Error("Ignition ran again")
	}
	unchanged := exec.Command("sha256sum", "--check", filepath.Base(other)+".sha256")
	unchanged.Dir = filepath.Dir(other)
	need.Output(t, unchanged)
}

// diskIDs returns the IDs of a raw disk's table, partitions and filesystems.
func diskIDs(t *testing.T, disk string) []string {
	t.Helper()
	testneed.Programs(t, "sfdisk", "partx", "blkid")
	ids := []string{need.Output(t, exec.Command("sfdisk", "--disk-id", disk))}
	for line := range strings.Lines(need.Output(t, exec.Command("partx", "--noheadings", "--output", "START,UUID", disk))) {
		var start int64
		var id string
		_, err := fmt.Sscan(line, &start, &id)
		must(t, err)
		ids = append(ids, id)
		if id, err := exec.Command("blkid", "--probe", "-s", "UUID", "-o", "value", "--offset", fmt.Sprint(start*512), disk).Output(); err == nil {
			ids = append(ids, string(id))
		}
	}
	if len(ids) != 1+5+3 {
		t.Fatalf("the disk has the IDs %q, want those of a table, 5 partitions and 3 filesystems", ids)
	}
	return ids
}

// checkOffline looks at a disk that has booted and joined.
func checkOffline(t *testing.T, disk string, idsBefore []string) {
	t.Helper()
	for index, id := range diskIDs(t, disk) {
		if id == idsBefore[index] {
			t.Errorf("the image's ID %s is still there", id)
		}
	}
	// sfdisk warns when the backup table is not at the end.
	if report, err := exec.Command("sfdisk", "--verify", disk).CombinedOutput(); err != nil || strings.Contains(string(report), "GPT") {
		t.Errorf("the partition table: %v\n%s", err, report)
	}
	if report := need.Run(t, "inspect", "--json", disk); !strings.Contains(report, `"config": "erased"`) {
		t.Errorf("the joined node has kept its embedded config:\n%s", report)
	}
}

const storageButane = `
variant: fcos
version: 1.6.0
kernel_arguments: {should_exist: [from.butane=1], should_not_exist: [quiet]}
storage:
  disks:
    - {device: /dev/disk/by-id/coreos-boot-disk, partitions: [{label: var, start_mib: 6000}]}
  filesystems:
    - {device: /dev/disk/by-partlabel/var, format: xfs, path: /var, with_mount_unit: true}
  files:
    - {path: /etc/boots, append: [{inline: "Ignition ran\n"}]}
    - {path: /var/first, contents: {inline: "first, "}}
    - {path: /var/lib/slow/last, contents: {source: %q}}
`

// A first boot that changes kernel arguments, makes a /var partition, and loses power while
// Ignition writes files. Then a second deployment, from which GRUB falls back.
func TestInterruptedFirstBootAndBootMenu(t *testing.T) {
	const address = "192.168.77.21"
	lan, key := testnet.New(t), qemu.NewKey(t)
	asked, answer := make(chan struct{}, 100), make(chan struct{})
	url := lan.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked <- struct{}{}
		select {
		case <-answer:
			fmt.Fprint(w, "at last")
		case <-r.Context().Done():
		}
	}))
	disk := need.Build(t, "worker", "qcow2", "--ssh-key", key.File, "--address", address+testnet.PrefixLength, "--gateway", testnet.Host,
		"--butane", writeTemp(t, "storage.bu", fmt.Sprintf(storageButane, url)))

	vm := qemu.Start(t, lan, qemu.Machine{Disk: disk})
	vm.WaitConsole(t, "(?s)restarting with the kernel arguments.*fetching what the Ignition config refers to")
	// By the fourth try, the kernel has long written the earlier files out.
	vm.Wait(t, "Ignition to keep asking for its last file", func() bool { return len(asked) >= 4 })
	vm.PowerOff()
	close(answer)
	vm.PowerOn(t)
	vm.WaitConsole(t, "(?s)cut short.*imgbuild: Waiting: ")
	shell := key.Login(t, lan, "root", address)
	shell.Expect(t, healthySystem)
	shell.Expect(t, map[string]string{
		"cat /etc/boots /var/first /var/lib/slow/last":     "Ignition ran\nfirst, at last",
		"grep -ow -e quiet -e from.butane=1 /proc/cmdline": "from.butane=1",
		"findmnt -no FSTYPE /var":                          "xfs",
		"df -BG --output=size /sysroot | tail -1":          "[56]G",
	})

	// One attempt for the new deployment, and nothing marks it good.
	shell.Run(t, "ostree admin deploy --karg-append=on.trial imgbuild/amd64/worker && mount /dev/vda2 /mnt && "+
		`{ printf '# GRUB Environment Block\nboot_attempts=1\n'; yes '#' | tr -d '\n'; } | head -c 1024 >/mnt/EFI/imgbuild/grubenv && umount /mnt && sync`)
	for _, onTrial := range []string{"1", "0"} {
		vm.PowerOff()
		vm.PowerOn(t)
		vm.WaitConsole(t, "imgbuild: Waiting: ")
		key.Login(t, lan, "root", address).Expect(t, map[string]string{"grep -c on.trial /proc/cmdline": onTrial})
	}

	vm.PowerOff()
	refusal, err := exec.Command(need.Imgbuild(t), "personalize", disk, "-o", disk, "--name", "too-late").CombinedOutput()
	if err == nil || !strings.Contains(string(refusal), "already booted") {
		t.Errorf("personalize on a disk that has booted: %v\n%s", err, refusal)
	}
}
