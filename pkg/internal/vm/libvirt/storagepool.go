package libvirt

import (
	"cmp"
	"errors"

	golibvirt "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"imgbuild/internal/text/problem"
)

const (
	// imagesDir is where security policies let QEMU have disks.
	imagesDir = "/var/lib/libvirt/images/"
	// consolesDir is where SELinux lets both virtlogd and the storage driver make and delete files (virt_var_lib_t).
	// virtlogd replaces a console's file at each start, and may not write to anything in imagesDir.
	consolesDir = "/var/lib/libvirt/"
	// leastRoom is what a machine writes before it runs any pod of the user's.
	leastRoom = 2 << 30
)

// StoragePool names the storage pool that has the owner's volumes.
func (h *Host) StoragePool() string { return cmp.Or(h.settings.StoragePool, h.owner.String()) }

func (h *Host) checkStorage(machines int) error {
	pool, err := h.daemon.StoragePoolLookupByName(h.StoragePool())
	if is(err, golibvirt.ErrNoStoragePool) && h.settings.StoragePool == "" {
		return nil // It is made with the first volume.
	} else if err != nil {
		return problem.Errorf("libvirt has no storage pool %q (%w)", h.StoragePool(), err).WithRemedy("name one from 'virsh pool-list', or none")
	}
	state, _, _, free, err := h.daemon.StoragePoolGetInfo(pool)
	switch running := golibvirt.StoragePoolState(state) == golibvirt.StoragePoolRunning; {
	case err != nil:
		return err
	case !running && h.settings.StoragePool != "":
		return problem.Errorf("libvirt's storage pool %q is not active", pool.Name).WithRemedy("run 'virsh pool-start' on it")
	case running && free < uint64(machines)*leastRoom:
		return problem.Errorf("libvirt's storage pool %q has %d GiB free, and %d machines need %d", pool.Name, free>>30, machines, machines*leastRoom>>30).
			WithRemedy("free some, or ask for fewer")
	}
	return nil
}

// storage returns the pool for disks, and makes or starts the owner's own.
func (h *Host) storage() (golibvirt.StoragePool, error) {
	if h.settings.StoragePool != "" {
		return h.daemon.StoragePoolLookupByName(h.settings.StoragePool)
	}
	return h.ownPool(imagesDir, h.owner.String())
}

func (h *Host) consolePool() string { return h.owner.String() + "-consoles" }

// consoles returns the pool through which the consoles' files are read, and makes or starts it.
func (h *Host) consoles() (golibvirt.StoragePool, error) {
	return h.ownPool(consolesDir, h.consolePool())
}

func (h *Host) ownPool(parent, name string) (golibvirt.StoragePool, error) {
	pool, err := h.daemon.StoragePoolLookupByName(name)
	if is(err, golibvirt.ErrNoStoragePool) {
		pool, err = define(&libvirtxml.StoragePool{Type: "dir", Name: name, Target: &libvirtxml.StoragePoolTarget{Path: parent + name}},
			func(text string) (golibvirt.StoragePool, error) { return h.daemon.StoragePoolDefineXML(text, 0) })
	}
	if err != nil {
		return pool, err
	}
	return pool, h.startPool(pool)
}

// startPool makes the pool's folder and starts the pool, unless it is active.
func (h *Host) startPool(pool golibvirt.StoragePool) error {
	if active, err := h.daemon.StoragePoolIsActive(pool); err != nil || active == 1 {
		return err
	}
	if err := errors.Join(h.daemon.StoragePoolSetAutostart(pool, 1), h.daemon.StoragePoolBuild(pool, 0)); err != nil {
		return err
	}
	return h.daemon.StoragePoolCreate(pool, 0)
}

func (h *Host) destroyStorage() error {
	if err := h.removeVolumes(func(string, string) bool { return true }); err != nil {
		return err
	}
	return errors.Join(h.destroyPool(h.consolePool()), h.destroyPool(h.owner.String()))
}

func (h *Host) destroyPool(name string) error {
	pool, err := h.daemon.StoragePoolLookupByName(name)
	if err != nil {
		return unlessSo(err)
	}
	// Its own pool also has what Vagrant and the console's log rotation have put there.
	if err := cmp.Or(h.startPool(pool), h.daemon.StoragePoolRefresh(pool, 0)); err != nil {
		return err
	}
	volumes, _, err := h.daemon.StoragePoolListAllVolumes(pool, 1, 0)
	if err != nil {
		return err
	}
	users, err := h.volumeUsers()
	if err != nil {
		return err
	}
	empty := true
	for _, volume := range volumes {
		if user := users[volume.Key]; user == "" {
			err = errors.Join(err, unlessGone(h.daemon.StorageVolDelete(volume, 0)))
		} else {
			empty = false
			h.notice("notice: the volume %s stays in the storage pool %s, as the domain %s uses it", volume.Name, name, user)
		}
	}
	if err != nil || !empty {
		return err
	}
	if err := h.daemon.StoragePoolDestroy(pool); err != nil {
		return err
	}
	if err := h.daemon.StoragePoolDelete(pool, 0); err != nil {
		return err
	}
	return h.daemon.StoragePoolUndefine(pool)
}

func (h *Host) notice(format string, args ...any) {
	if h.Notice != nil {
		h.Notice(format, args...)
	}
}
