package upgrade

import (
	"context"
	"errors"
	"fmt"
	"os"

	"imgbuild/internal/osimage/bootcount"
	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/osimage/distro"
	"imgbuild/internal/osimage/uki"
)

// tries lets a new release outlast one power cut.
const tries bootcount.Tries = 2

const espMount = "/run/imgbuild/esp"

// startTrial has the next boots count down on a commit, which is deployed next.
func (m *Machine) startTrial(ctx context.Context, commit string) error {
	if m.Sealed == nil {
		return m.setTries(ctx, tries)
	}
	return m.withESP(ctx, func(esp string) error {
		return uki.ESP(esp).Try(m.Sealed.Commit, commit, tries, m.stagedBootImage(commit))
	})
}

// setTries with 0 gives a trial up, and with None ends it in favour of the running OS.
func (m *Machine) setTries(ctx context.Context, left bootcount.Tries) error {
	if distro.Of(m.Image.Distro).RPM {
		return m.setFedoraTries(context.WithoutCancel(ctx), left)
	}
	return m.withESP(ctx, func(esp string) error {
		switch {
		case m.Sealed == nil:
			return bootcount.Write(esp, left)
		case left == bootcount.None:
			return uki.ESP(esp).Settle(m.Sealed.Commit)
		}
		return uki.ESP(esp).GiveUp()
	})
}

// withESP leaves the ESP unmounted, since FAT does not bear a power cut well.
func (m *Machine) withESP(ctx context.Context, work func(dir string) error) error {
	ctx = context.WithoutCancel(ctx)
	target := m.path(espMount)
	if err := os.MkdirAll(target, 0o700); err != nil {
		return err
	}
	// It is still there if a program was killed just here.
	if inside, _ := os.ReadDir(target); len(inside) == 0 {
		if m.Sealed != nil {
			// A power cut may have left a part of an image, which takes room and has no name. It exits with 1 after a repair.
			_, _ = m.Host.Run(ctx, "fsck.fat", "-a", m.path(bootlayout.ESPPath))
		}
		if _, err := m.Host.Run(ctx, "mount", "-t", "vfat", "-o", "nosuid,nodev,noexec", m.path(bootlayout.ESPPath), target); err != nil {
			return fmt.Errorf("cannot mount the ESP, which has the boot counter: %w", err)
		}
	}
	err := work(target)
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
