package libvirt

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	golibvirt "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/vm"
)

// A volume is named PREFIX MACHINE.PART, or for an image PREFIX image.ID.PART.
const (
	imageOwner  = "image"
	diskPart    = "qcow2"
	configPart  = "config.iso"
	consolePart = "console.log"
	// wholePart is empty. It says that an image's upload has ended.
	wholePart = "whole"
)

// findVolume looks among the consoles first. A machine that an earlier release made has its console beside its disk.
func (h *Host) findVolume(name string) (volume golibvirt.StorageVol, err error) {
	for _, poolName := range []string{h.consolePool(), h.StoragePool()} {
		var pool golibvirt.StoragePool
		if pool, err = h.daemon.StoragePoolLookupByName(poolName); err != nil {
			continue
		}
		if volume, err = h.daemon.StorageVolLookupByName(pool, h.owner.Prefix()+name); err == nil {
			break
		}
	}
	return volume, err
}

// putVolume replaces a volume, and returns its path. Only the daemon and QEMU can read it.
func (h *Host) putVolume(name, format string, size int64, backing *libvirtxml.StorageVolumeBackingStore, content io.Reader) (string, error) {
	openPool := h.storage
	if strings.HasSuffix(name, consolePart) {
		openPool = h.consoles
	}
	pool, err := openPool()
	if err != nil {
		return "", err
	}
	if old, err := h.findVolume(name); err == nil {
		if err := h.deleteUnused(old); err != nil {
			return "", err
		}
	}
	volume, err := define(&libvirtxml.StorageVolume{
		Name: h.owner.Prefix() + name, BackingStore: backing,
		Capacity: &libvirtxml.StorageVolumeSize{Value: uint64(size)}, Allocation: &libvirtxml.StorageVolumeSize{},
		Target: &libvirtxml.StorageVolumeTarget{
			Format:      &libvirtxml.StorageVolumeTargetFormat{Type: format},
			Permissions: &libvirtxml.StorageVolumeTargetPermissions{Mode: "0600"},
		},
	}, func(text string) (golibvirt.StorageVol, error) { return h.daemon.StorageVolCreateXML(pool, text, 0) })
	if err == nil && content != nil {
		err = h.daemon.StorageVolUpload(volume, content, 0, uint64(size), 0)
	}
	if err != nil {
		return "", fmt.Errorf("cannot make the volume %s: %w", name, err)
	}
	return h.daemon.StorageVolGetPath(volume)
}

// Drives are the paths of what a machine has beside its disk.
type Drives struct {
	Config  string `json:"configDrive"`
	Console string `json:"console"`
}

// MakeDrives replaces all volumes of a machine that has no domain.
func (h *Host) MakeDrives(spec vm.Spec) (drives Drives, err error) {
	image, err := vm.ConfigDrive(spec.Ignition)
	if err == nil {
		err = h.removeVolumes(func(owner, _ string) bool { return owner == spec.Name })
	}
	if err == nil {
		drives.Config, err = h.putVolume(spec.Name+"."+configPart, "raw", int64(len(image)), nil, bytes.NewReader(image))
	}
	if err == nil {
		drives.Console, err = h.putVolume(spec.Name+"."+consolePart, "raw", 0, nil, nil)
	}
	return drives, err
}

// FindDrives returns what MakeDrives did.
func (h *Host) FindDrives(name string) (Drives, error) {
	config, configErr := h.pathOf(name + "." + configPart)
	console, consoleErr := h.pathOf(name + "." + consolePart)
	return Drives{config, console}, errors.Join(configErr, consoleErr)
}

func (h *Host) pathOf(name string) (string, error) {
	volume, err := h.findVolume(name)
	if err != nil {
		return "", err
	}
	return h.daemon.StorageVolGetPath(volume)
}

// makeDisk makes a disk that holds only what differs from the image.
func (h *Host) makeDisk(spec vm.Spec) (string, error) {
	base, uploadErr := h.upload(spec.Image)
	size, sizeErr := image.DiskSize(spec.Image.Path)
	if err := cmp.Or(uploadErr, sizeErr); err != nil {
		return "", err
	}
	backing := &libvirtxml.StorageVolumeBackingStore{Path: base, Format: &libvirtxml.StorageVolumeTargetFormat{Type: spec.Image.Format}}
	return h.putVolume(spec.Name+"."+diskPart, "qcow2", spec.DiskBytes(size), backing, nil)
}

// upload sends an image once.
func (h *Host) upload(image vm.Image) (string, error) {
	stem := imageOwner + "." + image.ID + "."
	if _, err := h.findVolume(stem + wholePart); err == nil {
		return h.pathOf(stem + image.Format)
	}
	file, err := os.Open(image.Path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	stat, err := file.Stat()
	if err != nil {
		return "", err
	}
	path, err := h.putVolume(stem+image.Format, "raw", stat.Size(), nil, file)
	if err == nil {
		_, err = h.putVolume(stem+wholePart, "raw", 0, nil, nil)
	}
	return path, err
}

// Prune removes the images but this one and the volumes that have no machine, unless a domain uses them.
func (h *Host) Prune(ctx context.Context, keep vm.Image) error {
	machines, err := h.Machines(ctx)
	if err != nil {
		return err
	}
	return h.removeVolumes(func(owner, part string) bool {
		if owner == imageOwner {
			return !strings.HasPrefix(part, keep.ID+".")
		}
		return !slices.ContainsFunc(machines, func(m vm.Machine) bool { return m.Name == owner })
	})
}

// removeVolumes looks in every pool, as the settings may have named another before. It leaves what a domain uses.
func (h *Host) removeVolumes(chosen func(owner, part string) bool) error {
	users, err := h.volumeUsers()
	if err != nil {
		return err
	}
	pools, _, err := h.daemon.ConnectListAllStoragePools(1, golibvirt.ConnectListStoragePoolsActive)
	for _, pool := range pools {
		volumes, _, listErr := h.daemon.StoragePoolListAllVolumes(pool, 1, 0)
		err = errors.Join(err, unlessSo(listErr))
		// An image's mark goes before the image does.
		slices.SortFunc(volumes, func(a, b golibvirt.StorageVol) int { return strings.Compare(b.Name, a.Name) })
		for _, volume := range volumes {
			name, ours := strings.CutPrefix(volume.Name, h.owner.Prefix())
			if owner, part, _ := strings.Cut(name, "."); ours && chosen(owner, part) && !isNeeded(volume, users) {
				err = errors.Join(err, unlessGone(h.daemon.StorageVolDelete(volume, 0)))
			}
		}
	}
	return err
}

func unlessGone(err error) error {
	if is(err, golibvirt.ErrNoStorageVol) {
		return nil
	}
	return err
}
