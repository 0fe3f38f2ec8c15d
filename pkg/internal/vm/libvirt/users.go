package libvirt

import (
	"strings"

	golibvirt "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"imgbuild/internal/text/problem"
)

// volumeUsers returns the name of a domain for each file that one needs, as a disk or beneath a disk. The key of a
// volume in a pool of files is its path. A clone's disk is named after the original's and lies on the same image,
// so a name does not show that a volume may be deleted.
func (h *Host) volumeUsers() (map[string]string, error) {
	all, _, err := h.daemon.ConnectListAllDomains(1, 0)
	if err != nil {
		return nil, err
	}
	users := map[string]string{}
	for _, handle := range all {
		text, err := h.daemon.DomainGetXMLDesc(handle, 0)
		if is(err, golibvirt.ErrNoDomain) {
			continue
		} else if err != nil {
			return nil, err
		}
		var description libvirtxml.Domain
		if err := description.Unmarshal(text); err != nil {
			return nil, err
		}
		if description.Devices == nil {
			continue
		}
		for _, disk := range description.Devices.Disks {
			for path := h.pathOfSource(disk.Source); path != "" && users[path] == ""; path = h.backingOf(path) {
				users[path] = handle.Name
			}
			// A running domain also lists the layers that are in no pool, such as those of an external snapshot.
			for layer := disk.BackingStore; layer != nil; layer = layer.BackingStore {
				if path := h.pathOfSource(layer.Source); path != "" {
					users[path] = handle.Name
				}
			}
		}
	}
	return users, nil
}

// pathOfSource returns "" for a disk that is no file.
func (h *Host) pathOfSource(source *libvirtxml.DomainDiskSource) string {
	switch {
	case source != nil && source.File != nil:
		return source.File.File
	case source != nil && source.Volume != nil:
		volume := golibvirt.StorageVol{Pool: source.Volume.Pool, Name: source.Volume.Volume}
		path, _ := h.daemon.StorageVolGetPath(volume) // A volume that is not there needs no care.
		return path
	}
	return ""
}

// backingOf returns the file beneath a volume, or "".
func (h *Host) backingOf(path string) string {
	volume, err := h.daemon.StorageVolLookupByPath(path)
	if err != nil {
		return ""
	}
	var description libvirtxml.StorageVolume
	text, err := h.daemon.StorageVolGetXMLDesc(volume, 0)
	if err != nil || description.Unmarshal(text) != nil || description.BackingStore == nil {
		return ""
	}
	return description.BackingStore.Path
}

// isNeeded reports whether a domain uses the volume, or the image that the volume marks as whole.
func isNeeded(volume golibvirt.StorageVol, users map[string]string) bool {
	if stem, isMark := strings.CutSuffix(volume.Key, wholePart); isMark {
		return users[stem+"qcow2"] != "" || users[stem+"raw"] != ""
	}
	return users[volume.Key] != ""
}

func (h *Host) deleteUnused(volume golibvirt.StorageVol) error {
	users, err := h.volumeUsers()
	if err != nil {
		return err
	}
	if user := users[volume.Key]; user != "" {
		return problem.Errorf("the volume %s has to be made again, and the domain %s uses it", volume.Name, user).WithRemedy("detach it there")
	}
	return h.daemon.StorageVolDelete(volume, 0)
}
