//go:build integration && e2e

package sealed

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport"

	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/qemu"
	"imgbuild/internal/api/sealing"
	"imgbuild/internal/osimage/bootlayout"
)

// stolenBox is a sealed worker that has run, and is off.
type stolenBox struct {
	*site
	machine qemu.Machine
	// recoveryKey is its owner's.
	recoveryKey string
}

func newStolenBox(t *testing.T) *stolenBox {
	b := &stolenBox{site: newSite(t)}
	b.machine = qemu.Machine{Firmware: qemu.SetupMode, Board: qemu.NewBoard(t), Disk: b.build(t, "worker", "raw") + "/worker.raw", MAC: "52:54:00:00:00:21"}
	vm := qemu.Start(t, b.lan, b.machine)
	b.waitUnattended(t, vm, agentRuns)
	var state sealing.State
	must(t, json.Unmarshal([]byte(b.login(t, boxAddress).Run(t, "echo the-data >/var/mine; sync; cat "+sealing.StatePath)), &state))
	b.recoveryKey = b.run(t, "nodes", "recovery-key", state.RecoveryCode)
	vm.PowerOff()
	return b
}

// withCopy returns the box with a copy of its disk.
func (b *stolenBox) withCopy(t *testing.T) qemu.Machine {
	machine := b.machine
	machine.Disk = copyOf(t, machine.Disk)
	return machine
}

// expectLocked waits for a refusal, and fails at once if the system comes up.
func expectLocked(t *testing.T, vm *qemu.VM, refusal string) {
	t.Helper()
	if said := vm.WaitConsole(t, refusal+"|imgbuild: Starting")[0]; said == "imgbuild: Starting" {
		t.Fatal("the disk has unlocked")
	}
}

func TestAThiefCannotUnlockAndTheOwnerCan(t *testing.T) {
	b := newStolenBox(t)
	for name, part := range map[string]string{"a changed command line": ".cmdline", "a changed initramfs": ".initrd"} {
		t.Run(name, func(t *testing.T) {
			machine := b.withCopy(t)
			path, image := espOf(t, machine.Disk).bootImage(t)
			section(t, image, part)[1] ^= 1
			espOf(t, machine.Disk).write(t, path, string(image))
			expectLocked(t, qemu.Start(t, b.lan, machine), `(?i)access denied|security violation`)
		})
	}
	t.Run("a file beside the initramfs", func(t *testing.T) {
		machine := b.withCopy(t)
		espOf(t, machine.Disk).mtools(t, "mmd", "::loader/credentials")
		espOf(t, machine.Disk).write(t, "loader/credentials/passwd.plaintext-password.root.cred", "thief")
		expectLocked(t, qemu.Start(t, b.lan, machine), "stops here, because kernel arguments or files were added")
	})
	t.Run("a shell with Secure Boot off", b.checkShell)
	t.Run("the disk in another machine, and a swapped root", b.checkSwap)

	t.Run("a cleared TPM", func(t *testing.T) {
		must(t, b.machine.Board.TPM().Clear(t.Context()))
		vm := qemu.Start(t, b.lan, b.machine)
		expectLocked(t, vm, asksForKey)
		vm.Type(t, strings.Repeat("cbdefghi-", 7)+"cbdefghi")
		expectLocked(t, vm, "that is not the recovery key of this disk")
		vm.Type(t, b.run(t, "nodes", "recovery-key", vm.WaitConsole(t, asksForKey)[1]))
		vm.WaitConsole(t, "(?s)"+sealedAgain+".*"+agentRuns)
		if strings.Contains(vm.Console(), b.recoveryKey) {
			t.Error("the key is on the serial console")
		}
		vm.PowerOff()
		vm.PowerOn(t)
		b.waitUnattended(t, vm, agentRuns)
		b.login(t, boxAddress).Expect(t, map[string]string{"cat /var/mine": "the-data"})
	})
}

// recorder keeps the command that is sent to it.
type recorder struct{ command []byte }

func (r *recorder) Send(command []byte) ([]byte, error) {
	r.command = command
	return nil, errors.ErrUnsupported
}

// enterPhase returns a command line that does to the TPM what the initramfs does before it asks for the key.
func enterPhase() string {
	var sent recorder
	digest := sha256.Sum256([]byte("enter-initrd"))
	_, _ = tpm2.PCRExtend{
		PCRHandle: tpm2.AuthHandle{Handle: 11, Auth: tpm2.PasswordAuth(nil)},
		Digests:   tpm2.TPMLDigestValues{Digests: []tpm2.TPMTHA{{HashAlg: tpm2.TPMAlgSHA256, Digest: digest[:]}}},
	}.Execute(transport.TPM(&sent))
	var escaped strings.Builder
	for _, octet := range sent.command {
		fmt.Fprintf(&escaped, `\%03o`, octet)
	}
	return fmt.Sprintf("printf '%s' >/command; cp /command /dev/tpm0", &escaped)
}

// Without Secure Boot the thief's arguments count, and he asks the TPM himself, with the image's signed policy.
func (b *stolenBox) checkShell(t *testing.T) {
	machine := b.withCopy(t)
	machine.Firmware = qemu.UEFI
	esp := espOf(t, machine.Disk)
	path, _ := esp.bootImage(t)
	esp.write(t, "loader/entries/imgbuild-1.conf", "efi "+path+"\noptions quiet console=ttyS0 rdinit=/bin/sh\n")
	vm := qemu.Start(t, b.lan, machine)
	vm.WaitConsole(t, `# $`)
	vm.Send(t, "export PATH=/usr/bin:/usr/sbin; mount -t proc p /proc; mount -t sysfs s /sys; mount -t devtmpfs d /dev; modprobe -a virtio_blk dm_crypt; "+enterPhase()+
		"; SYSTEMD_CRYPTSETUP_USE_TOKEN_MODULE=0 systemd-cryptsetup attach stolen /dev/vda5 - headless=true,tpm2-device=/dev/tpmrm0,tpm2-signature=/.extra/tpm2-pcr-signature.json; echo status=$?")
	if status := vm.WaitConsole(t, `status=(\d+)`)[1]; status == "0" || !strings.Contains(vm.Console(), "Failed to unseal secret using TPM2: Operation not permitted") {
		t.Errorf("the thief's attempt has not ended in the TPM's refusal:\n%s", vm.Console())
	}
}

// The thief's root is one whose recovery key he knows, so he gets a running system on the real board. It has the
// real one's UUID and label.
func (b *stolenBox) checkSwap(t *testing.T) {
	other := b.withCopy(t)
	other.Board = qemu.NewBoard(t)
	vm := qemu.Start(t, b.lan, other)
	expectLocked(t, vm, asksForKey)
	stick := qemu.Volume(t, qemu.FAT, "KEY", map[string][]byte{"recovery-key.txt": []byte("\ufeff" + strings.ToUpper(b.recoveryKey) + "\r\n")})
	vm.Plug(t, stick)
	vm.WaitConsole(t, "(?s)"+sealedAgain+".*"+agentRuns)
	vm.PowerOff()

	realRoot := filepath.Join(t.TempDir(), "root.raw")
	need.Output(t, exec.Command("dd", "if="+b.machine.Disk, "of="+realRoot, "bs=1M", "count=16", fmt.Sprint("skip=", partitionOf(t, b.machine.Disk, bootlayout.RootPartition).start>>20)))
	swapped := b.machine
	swapped.Disk, swapped.Others = other.Disk, map[string]string{"virtio-blk-pci,serial=REAL": realRoot}
	vm = qemu.Start(t, b.lan, swapped)
	expectLocked(t, vm, asksForKey)
	vm.Send(t, b.recoveryKey)
	vm.WaitConsole(t, agentRuns)
	_, image := espOf(t, b.machine.Disk).bootImage(t)
	said, err := b.login(t, boxAddress).Try("echo " + base64.StdEncoding.EncodeToString(bytes.TrimRight(section(t, image, ".pcrsig"), "\x00")) + " | base64 -d >/run/policy.json; " +
		"systemd-cryptsetup attach stolen /dev/disk/by-id/virtio-REAL - headless=true,tpm2-device=auto,tpm2-signature=/run/policy.json")
	if err == nil || !strings.Contains(said, "Failed to unseal secret using TPM2") {
		t.Errorf("the thief's system has asked the TPM, which ended with %v:\n%s", err, said)
	}
}
