// Package luks creates and unlocks the encrypted root of a sealed system, with cryptsetup and systemd.
package luks

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/cpu"

	"imgbuild/internal/api/sealing"
	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/sys/command"
	"imgbuild/pkg/nodeconfig"
)

const (
	name = bootlayout.SealedLabel
	// Path is the unlocked volume.
	Path = "/dev/mapper/" + name

	aesXTS     = "aes-xts-plain64"
	adiantum   = "xchacha12,aes-adiantum-plain64"
	sectorSize = 4096
	// HeaderSize is the room before the data.
	HeaderSize = 4 << 20

	// These are in the initramfs's own memory, which the running system does not get.
	headerCopy = "/imgbuild-luks-header"
	keyFile    = "/imgbuild-luks-key"
)

// cipherArgs avoids AES on a processor without instructions for it, where Adiantum reads about twice as fast.
func cipherArgs() []string {
	if cpu.X86.HasAES || cpu.ARM64.HasAES {
		return []string{"--cipher=" + aesXTS, "--key-size=512"}
	}
	return []string{"--cipher=" + adiantum, "--key-size=256"}
}

// Volume is a root partition.
type Volume struct {
	device string
	// RecoveryCode is the encrypted form of its recovery key.
	RecoveryCode string
	// One of these is known while it is unlocked.
	recoveryKey string
	volumeKey   []byte
}

// Create formats a device with a new key, and unlocks it. The recovery key and its code are stored first, and the
// TPM gets its turn in Seal.
func Create(ctx context.Context, device string, trust sealing.Trust, role nodeconfig.Role) (*Volume, error) {
	key, code, err := trust.NewRecoveryKey()
	if err != nil {
		return nil, err
	}
	// A recovery key has 256 random bits, so a slow key derivation would add nothing.
	err = command.Feed(ctx, key, "cryptsetup", append(cipherArgs(), "luksFormat", "--batch-mode", "--type=luks2", "--key-file=-", "--key-slot=0",
		"--sector-size="+strconv.Itoa(sectorSize), "--offset="+strconv.Itoa(HeaderSize/bootlayout.SectorSize),
		"--pbkdf=pbkdf2", "--pbkdf-force-iterations=1000", "--label="+name, "--subsystem="+string(role), device)...)
	if err != nil {
		return nil, err
	}
	stored, _ := json.Marshal(token{Type: recoveryToken, Keyslots: []string{"0"}, Code: code}) // Strings cannot fail.
	if err := command.Feed(ctx, string(stored), "cryptsetup", "token", "import", device); err != nil {
		return nil, err
	}
	v, err := Read(ctx, device)
	if err != nil {
		return nil, err
	}
	return v, v.UnlockWithKey(ctx, key)
}

// UnlockWithKey unlocks the volume with its recovery key.
func (v *Volume) UnlockWithKey(ctx context.Context, key string) error {
	err := command.Feed(ctx, key, "cryptsetup", v.openArgs("--key-file=-", "--disable-external-tokens")...)
	if err == nil {
		v.recoveryKey = key
	}
	return err
}

// openArgs skips the kernel's work queues, which only slow flash down.
func (v *Volume) openArgs(more ...string) []string {
	return append([]string{"open", "--header=" + headerCopy, "--allow-discards", "--perf-no_read_workqueue", "--perf-no_write_workqueue", v.device, name}, more...)
}

// Close takes the partition out of use, so that it can be changed.
func (v *Volume) Close(ctx context.Context) error {
	return command.Run(ctx, "cryptsetup", "close", name)
}

// Reopen follows Close. It does not need the TPM, which gives no key any more by then.
func (v *Volume) Reopen(ctx context.Context) error {
	if v.recoveryKey != "" {
		return v.UnlockWithKey(ctx, v.recoveryKey)
	}
	return withKeyFile(v.volumeKey, func() error { return command.Run(ctx, "cryptsetup", v.openArgs("--volume-key-file="+keyFile)...) })
}

func withKeyFile(key []byte, work func() error) error {
	if err := os.WriteFile(keyFile, key, 0o600); err != nil {
		return fmt.Errorf("cannot pass the key on: %w", err)
	}
	return errors.Join(work(), os.Remove(keyFile))
}
