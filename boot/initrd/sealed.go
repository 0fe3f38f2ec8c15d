package initrd

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io/fs"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"imgbuild/boot/firmware"
	"imgbuild/boot/luks"
	"imgbuild/internal/api/sealing"
	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/osimage/configarea"
	"imgbuild/internal/sys/backoff"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/sys/jsonfile"
	"imgbuild/internal/sys/tpm"
	"imgbuild/internal/text/problem"
)

// sealedImage returns nil unless this initramfs is part of a signed boot image.
var sealedImage = sync.OnceValue(func() *bootlayout.Sealed {
	var image bootlayout.Sealed
	// With a damaged file it is sealed still, and trusts nothing.
	if err := jsonfile.Read(bootlayout.SealedPath, &image); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return &image
})

// bootSealed is mountRoot for a signed boot image. No path from here leads to a plain disk.
func bootSealed(ctx context.Context, args cmdline, image *bootlayout.Sealed) error {
	if err := checkMachine(ctx, image); err != nil {
		return standStill(ctx, err)
	}
	file, isISO := args.value(bootlayout.LiveArg)
	_, isNetboot := args.value(bootlayout.NetbootArg)
	if !isISO && !isNetboot {
		return bootSealedDisk(ctx, args, image)
	}
	if err := luks.LeavePhase(); err != nil {
		return err
	}
	if err := saveSealedState(image, ""); err != nil {
		return err
	}
	if isNetboot {
		return bootFromNetwork(ctx, args, image.Trust)
	}
	if err := waitFor(ctx, "the medium that holds "+file, func() bool { return mountMediumWith(ctx, file) }); err != nil {
		return err
	}
	area, err := os.ReadFile(mediumDir + bootlayout.ISOConfigPath)
	if err != nil {
		return errors.Join(errDamagedMedium, err)
	}
	config, err := openConfig(area, image.Trust)
	if err != nil {
		return err
	}
	return bootLive(ctx, args, localRoot(mediumDir+file), config)
}

// openConfig returns the config in an archive, if it is signed.
func openConfig(archive []byte, trust sealing.Trust) ([]byte, error) {
	signed, err := configarea.Unpack(archive)
	if err != nil {
		return nil, err
	}
	return trust.OpenConfig(signed)
}

func saveSealedState(image *bootlayout.Sealed, recoveryCode string) error {
	return fileio.KeepJSON(sealing.StatePath, sealing.State{Trust: image.Trust, Commit: image.Commit, RecoveryCode: recoveryCode}, 0o644)
}

// tpmTimeout is how long the kernel may take to show a TPM that the firmware has used.
const tpmTimeout = time.Minute

// checkMachine fails unless Secure Boot and a TPM protect this boot. In setup mode it enrols the keys and restarts.
func checkMachine(ctx context.Context, image *bootlayout.Sealed) error {
	if err := firmware.Mount(); err != nil {
		return err
	}
	// Before the keys, so that the firmware of a machine that cannot be sealed stays as it is.
	if !firmware.WasMeasured() || backoff.Poll(ctx, tpmTimeout, func() error { return unix.Access(tpm.Device, unix.F_OK) }) != nil {
		return problem.New("this machine has no TPM 2.0", "switch it on in the firmware's settings, where it may be called PTT or fTPM")
	}
	additions, err := tpm.Machine.Read(luks.AdditionsPCR)
	switch {
	case err != nil:
		return problem.Errorf("the TPM cannot be used (%w)", err).WithRemedy("check it and its SHA-256 bank in the firmware's settings")
	case firmware.InSetupMode():
		return enrolKeys(image)
	case !firmware.HasSecureBoot():
		return problem.New("Secure Boot is off", "in the firmware's settings, switch it on; if the firmware has other keys, "+
			"also delete them, which it may call setup mode, and this image enrols its own")
	case !bytes.Equal(additions, make([]byte, sha256.Size)):
		return problem.New("kernel arguments or files were added to the signed image",
			"remove them from the ESP or the firmware; if nobody of yours added them, the machine has been tampered with")
	}
	return nil
}

func enrolKeys(image *bootlayout.Sealed) error {
	say("the firmware is in setup mode: enrolling the Secure Boot keys of the sealing key %s", image.Trust.KeyID)
	if err := firmware.Enrol(image.PK, image.KEK, image.DB); err != nil {
		return err
	}
	say("the keys are enrolled: restarting")
	return restart()
}

// reminderInterval is how often a machine that waits for a person says so again.
const reminderInterval = 5 * time.Minute

// standStill says why a sealed machine does not boot, until somebody switches it off. A release on trial
// fails instead, so that the one before gets its turn.
func standStill(ctx context.Context, cause error) error {
	if firmware.IsOnTrial() {
		return cause
	}
	_ = setTimeLimit(ctx, 0) // Otherwise it restarts, and says the same.
	for {
		say("this sealed image stops here, because %v", cause)
		if !backoff.Sleep(ctx, reminderInterval) {
			return cause
		}
	}
}
