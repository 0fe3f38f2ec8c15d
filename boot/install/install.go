// Package install puts the system of a live medium on a disk. It runs in the initramfs.
package install

import (
	"context"
	"os"
	"reflect"
	"slices"
	"time"

	"imgbuild/boot/firmware"
	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/sys/blockdev"
	"imgbuild/internal/sys/command"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

const (
	scratchDir = "/run/imgbuild/install"
	// quietTime without a new disk is taken to mean that all have appeared.
	quietTime = 3 * time.Second
	// diskTimeout covers a controller that is slow to show the wanted disk.
	diskTimeout = 30 * time.Second
)

// Plan is one installation.
type Plan struct {
	nodeconfig.Install
	// Installation is the same whenever the same system is asked for.
	Installation string
	// Replace allows a disk that holds any system of imgbuild's.
	Replace bool
	// Ignition is the config of the system's first boot.
	Ignition []byte
	Live     bootlayout.Live
	// Sealed is nil for a plain system.
	Sealed *bootlayout.Sealed
}

func (p Plan) layout() bootlayout.Disk {
	if p.Sealed != nil {
		return bootlayout.ForSealedSystem(p.Live.Unpacked)
	}
	return bootlayout.ForSystem(p.Live.Unpacked)
}

// Disks returns the machine's disks once no more appear, without its media.
func Disks(ctx context.Context) []blockdev.Disk {
	var disks []blockdev.Disk
	for start, changed := time.Now(), time.Now(); time.Since(changed) < quietTime && time.Since(start) < diskTimeout; time.Sleep(quietTime / 6) {
		_ = command.Run(ctx, "udevadm", "settle", "--timeout=30") // A device that hangs must not stop the others.
		if now := blockdev.List("/"); !reflect.DeepEqual(now, disks) {
			disks, changed = now, time.Now()
		}
	}
	return slices.DeleteFunc(disks, func(disk blockdev.Disk) bool { return isMedium(ctx, disk) })
}

// HasSystem reports whether a disk holds a system of imgbuild's that has run.
func HasSystem(disks []blockdev.Disk) bool {
	return slices.ContainsFunc(disks, hasBooted)
}

func hasBooted(disk blockdev.Disk) bool {
	found, ok := readSystem(disk)
	return ok && found.booted
}

// Action is what the installer does with the disk that it has chosen.
type Action int

const (
	// WriteDisk installs the system.
	WriteDisk Action = iota
	// StartFinished starts this same installation.
	StartFinished
	// StartEarlier starts another system of imgbuild's, which has booted and so may hold data.
	StartEarlier
)

// Choose waits for the machine's disks, and chooses among them.
func (p Plan) Choose(ctx context.Context) (blockdev.Disk, Action, error) {
	selector, err := blockdev.ParseSelector(p.To)
	if err != nil {
		return blockdev.Disk{}, WriteDisk, err
	}
	var disks []blockdev.Disk
	for start := time.Now(); time.Since(start) < diskTimeout; {
		disks = Disks(ctx)
		if len(selector.Matching(disks)) > 0 || slices.ContainsFunc(disks, p.isFinishedOn) {
			break
		}
	}
	return p.ChooseAmong(ctx, disks)
}

// ChooseAmong returns the disk to start, or else the one to write. It writes nothing.
func (p Plan) ChooseAmong(ctx context.Context, disks []blockdev.Disk) (blockdev.Disk, Action, error) {
	selector, err := blockdev.ParseSelector(p.To)
	if err != nil {
		return blockdev.Disk{}, WriteDisk, err
	}
	if i := slices.IndexFunc(disks, p.isFinishedOn); i >= 0 {
		return disks[i], StartFinished, nil
	}
	booted := slices.DeleteFunc(selector.Matching(disks), func(disk blockdev.Disk) bool { return !hasBooted(disk) })
	if len(booted) == 1 && !p.Wipe && !p.Replace {
		if earlier, _ := readSystem(booted[0]); p.Sealed != nil && !earlier.sealed {
			return booted[0], WriteDisk, problem.Errorf("%s holds a %s that is not sealed, and is left alone", booted[0], earlier.role).
				WithRemedy("to erase it, use --wipe, or 'imgbuild nodes reinstall'")
		}
		return booted[0], StartEarlier, nil
	}
	disk, err := selector.Pick(disks)
	if err != nil {
		return disk, WriteDisk, err
	}
	return disk, WriteDisk, p.check(ctx, disk)
}

func (p Plan) isFinishedOn(disk blockdev.Disk) bool {
	m, _ := readMarker(disk.Path())
	_, whole := readSystem(disk)
	return m.Written && m.Installation == p.Installation && whole
}

func (p Plan) check(ctx context.Context, disk blockdev.Disk) error {
	if needed := p.layout().Size; disk.Size < needed {
		return problem.Errorf("%s is too small, as the system takes %s", disk, blockdev.Size(needed)).WithRemedy("pick another disk")
	}
	if disk.SectorSize != bootlayout.SectorSize && !firmware.IsUEFI() {
		return problem.Errorf("%s has sectors of %d bytes, and a BIOS boots only from %d", disk, disk.SectorSize, bootlayout.SectorSize).
			WithRemedy("switch to UEFI in the firmware's settings, or pick another disk")
	}
	if data := otherData(ctx, disk, disk.Path(), p.Replace); data != "" && !p.Wipe {
		return problem.Errorf("%s holds %s, and is left alone", disk, data).WithRemedy("to erase it, use --wipe, or wipe = true under [install]")
	}
	return nil
}

// Mount creates target, and mounts source on it.
func Mount(ctx context.Context, source, target string, flags ...string) error {
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	return command.Run(ctx, "mount", append(flags, source, target)...)
}
