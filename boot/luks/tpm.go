package luks

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"imgbuild/internal/sys/command"
	"imgbuild/internal/sys/tpm"
)

// systemd's stub passes these on from the signed image.
const (
	policyKey       = "/.extra/tpm2-pcr-public-key.pem"
	policySignature = "/.extra/tpm2-pcr-signature.json"
)

const (
	// imagePCR has the signed image, and then the boot phases.
	imagePCR = 11
	// AdditionsPCR has all that a boot loader or the firmware has added to the signed image.
	AdditionsPCR = 12
	// volumePCR has the key of each volume that systemd has unlocked.
	volumePCR = 15
)

// Seal has the TPM unlock the volume from now on, in place of any earlier TPM. It needs the recovery key.
//
// The TPM then gives the key only with the present Secure Boot keys (PCR 7), to an image that the sealing key has
// signed, in the phase "enter-initrd", with nothing added to that image, and before any volume has been unlocked.
func (v *Volume) Seal(ctx context.Context) error {
	// In one call, systemd would keep a slot that has the same policy, although a cleared TPM cannot open it.
	if err := command.Run(ctx, "systemd-cryptenroll", "--wipe-slot=tpm2", v.device); err != nil {
		return err
	}
	zero := strings.Repeat("0", 64)
	return withKeyFile([]byte(v.recoveryKey), func() error {
		return command.Run(ctx, "systemd-cryptenroll", "--unlock-key-file="+keyFile, "--tpm2-device="+tpm.Device, "--tpm2-pcrlock=",
			fmt.Sprintf("--tpm2-pcrs=7:sha256+%d:sha256=%s+%d:sha256=%s", AdditionsPCR, zero, volumePCR, zero),
			"--tpm2-public-key="+policyKey, fmt.Sprintf("--tpm2-public-key-pcrs=%d", imagePCR), v.device)
	})
}

// UnlockWithTPM enters the one phase in which the TPM gives the key, and asks for it. LeavePhase must follow.
func (v *Volume) UnlockWithTPM(ctx context.Context) error {
	if err := tpm.Machine.Extend(imagePCR, "enter-initrd"); err != nil {
		return err
	}
	options := []string{
		"headless=true", "header=" + headerCopy, "tpm2-device=" + tpm.Device, "tpm2-signature=" + policySignature, "tpm2-measure-pcr=yes",
		"discard", "no-read-workqueue", "no-write-workqueue", "link-volume-key=@s::%user:" + name,
	}
	if err := command.Run(ctx, "systemd-cryptsetup", "attach", name, v.device, "-", strings.Join(options, ",")); err != nil {
		return err
	}
	return v.takeVolumeKey()
}

// takeVolumeKey moves the key out of the kernel's keyring, where the running system could read it.
func (v *Volume) takeVolumeKey() error {
	id, err := unix.KeyctlSearch(unix.KEY_SPEC_SESSION_KEYRING, "user", name, 0)
	if err != nil {
		return fmt.Errorf("cannot find the volume's key: %w", err)
	}
	key := make([]byte, 64)
	size, readErr := unix.KeyctlBuffer(unix.KEYCTL_READ, id, key, 0)
	_, err = unix.KeyctlInt(unix.KEYCTL_INVALIDATE, id, 0, 0, 0)
	v.volumeKey = key[:min(max(size, 0), len(key))]
	return errors.Join(readErr, err)
}

// LeavePhase ends the TPM's help until the next boot. Nothing from a disk, a stick or the network may be mounted or
// run before it, since that could be a thief's.
func LeavePhase() error { return tpm.Machine.Extend(imagePCR, "leave-initrd") }
