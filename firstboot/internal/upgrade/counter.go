package upgrade

import (
	"context"
	"errors"
	"fmt"
	"os"

	"imgbuild/internal/osimage/bootcount"
	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/osimage/distro"
)

// tries lets a new release outlast one power cut.
const tries bootcount.Tries = 2

const espMount = "/run/imgbuild/esp"

// setTries leaves the ESP unmounted, since FAT does not bear a power cut well.
func (m *Machine) setTries(ctx context.Context, left bootcount.Tries) (err error) {
	ctx = context.WithoutCancel(ctx)
	if distro.Of(m.Image.Distro).RPM {
		return m.setFedoraTries(ctx, left)
	}
	target := m.path(espMount)
	if err := os.MkdirAll(target, 0o700); err != nil {
		return err
	}
	// It is still there if a program was killed just here.
	if inside, _ := os.ReadDir(target); len(inside) == 0 {
		if _, err := m.Host.Run(ctx, "mount", "-t", "vfat", "-o", "nosuid,nodev,noexec", m.path(bootlayout.ESPPath), target); err != nil {
			return fmt.Errorf("cannot mount the ESP, which has the boot counter: %w", err)
		}
	}
	err = bootcount.Write(target, left)
	_, unmountErr := m.Host.Run(ctx, "umount", target)
	return errors.Join(err, unmountErr)
}

// setFedoraTries uses the counter that the GRUB of an rpm-ostree system has for greenboot.
func (m *Machine) setFedoraTries(ctx context.Context, left bootcount.Tries) error {
	edits := [][]string{{"-", "set", fmt.Sprint("boot_counter=", left), "boot_success=0"}}
	if left == bootcount.None {
		edits = [][]string{{"-", "set", "boot_success=1"}, {"-", "unset", "boot_counter"}}
	}
	_, _ = m.Host.Run(ctx, "mount", "-o", "remount,rw", m.path("boot")) // It may be no mount of its own.
	for _, edit := range edits {
		if _, err := m.Host.Run(ctx, "grub2-editenv", edit...); err != nil {
			return err
		}
	}
	return nil
}
