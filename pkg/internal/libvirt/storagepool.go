package libvirt

import (
	"cmp"
	"errors"
	"fmt"

	golibvirt "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"
)

const (
	// imagesDir is where security policies let QEMU have disks.
	imagesDir = "/var/lib/libvirt/images/"
	// leastRoom is what a machine writes before it runs any pod of the user's.
	leastRoom = 2 << 30
)

// StoragePool names the one that has the owner's volumes.
func (h *Host) StoragePool() string { return cmp.Or(h.settings.StoragePool, h.owner.String()) }

func (h *Host) checkStorage(machines int) error {
	pool, err := h.daemon.StoragePoolLookupByName(h.StoragePool())
	if is(err, golibvirt.ErrNoStoragePool) && h.settings.StoragePool == "" {
		return nil // It is made with the first volume.
	} else if err != nil {
		return fmt.Errorf("libvirt has no storage pool %q (%w): name one from 'virsh pool-list', or none", h.StoragePool(), err)
	}
	state, _, _, free, err := h.daemon.StoragePoolGetInfo(pool)
	switch running := golibvirt.StoragePoolState(state) == golibvirt.StoragePoolRunning; {
	case err != nil:
		return err
	case !running && h.settings.StoragePool != "":
		return fmt.Errorf("libvirt's storage pool %q is not active: run 'virsh pool-start' on it", pool.Name)
	case running && free < uint64(machines)*leastRoom:
		return fmt.Errorf("libvirt's storage pool %q has %d GiB free, and %d machines need %d: free some, or ask for fewer",
			pool.Name, free>>30, machines, machines*leastRoom>>30)
	}
	return nil
}

// storage returns the pool, and makes or starts the owner's own.
func (h *Host) storage() (golibvirt.StoragePool, error) {
	pool, err := h.daemon.StoragePoolLookupByName(h.StoragePool())
	if h.settings.StoragePool != "" {
		return pool, err
	}
	if is(err, golibvirt.ErrNoStoragePool) {
		pool, err = define(&libvirtxml.StoragePool{Type: "dir", Name: h.StoragePool(), Target: &libvirtxml.StoragePoolTarget{Path: imagesDir + h.StoragePool()}},
			func(text string) (golibvirt.StoragePool, error) { return h.daemon.StoragePoolDefineXML(text, 0) })
	}
	if err != nil {
		return pool, err
	}
	if active, err := h.daemon.StoragePoolIsActive(pool); err != nil || active == 1 {
		return pool, err
	}
	return pool, errors.Join(h.daemon.StoragePoolSetAutostart(pool, 1), h.daemon.StoragePoolCreate(pool, golibvirt.StoragePoolCreateWithBuild))
}

func (h *Host) destroyStorage() error {
	if err := h.removeVolumes(func(string, string) bool { return true }); err != nil {
		return err
	}
	pool, err := h.daemon.StoragePoolLookupByName(h.owner.String())
	if err != nil {
		return unlessSo(err)
	}
	// Its own pool also has what Vagrant and the console's log rotation have put there.
	if err := cmp.Or(unlessSo(h.daemon.StoragePoolCreate(pool, golibvirt.StoragePoolCreateWithBuild)), h.daemon.StoragePoolRefresh(pool, 0)); err != nil {
		return err
	}
	volumes, _, err := h.daemon.StoragePoolListAllVolumes(pool, 1, 0)
	for _, volume := range volumes {
		err = errors.Join(err, unlessGone(h.daemon.StorageVolDelete(volume, 0)))
	}
	if err != nil {
		return err
	}
	if err := errors.Join(h.daemon.StoragePoolDestroy(pool), h.daemon.StoragePoolDelete(pool, 0)); err != nil {
		return err
	}
	return h.daemon.StoragePoolUndefine(pool)
}
