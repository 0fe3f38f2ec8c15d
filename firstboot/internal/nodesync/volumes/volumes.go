// Package volumes makes and deletes the folders of local volumes, when the controller orders that.
package volumes

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/moby/sys/mountinfo"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
)

const (
	// dataDiskUnit is what Butane's with_mount_unit writes for a file system at clusterstate.VolumesDir.
	dataDiskUnit = "/etc/systemd/system/var-lib-volumes.mount"
	// mounts matches where the kubelet mounts a volume for a pod.
	mounts = "/var/lib/kubelet/pods/*/volumes/kubernetes.io~local-volume"
)

// volumeName is the form that the provisioner's library gives. An order can reach no other path.
var volumeName = regexp.MustCompile(`^pvc-[0-9a-f-]{36}$`)

// Store is the volumes of the system at Root.
type Store struct{ Root string }

// Answer carries out an order, and returns the annotation's next value. That is the value itself if it is no order.
func (s Store) Answer(name, value string) string {
	if value != clusterstate.VolumeCreate && value != clusterstate.VolumeDelete {
		return value
	}
	err := s.check(name)
	if err == nil && value == clusterstate.VolumeCreate {
		err = s.create(name)
	} else if err == nil {
		err = s.delete(name)
	}
	if err != nil {
		return value + clusterstate.VolumeFailed + err.Error()
	}
	return value + clusterstate.VolumeDone
}

func (s Store) dir() string { return filepath.Join(s.Root, clusterstate.VolumesDir) }

func (s Store) check(name string) error {
	if !volumeName.MatchString(name) {
		return fmt.Errorf("%.80q is not the name of a volume", name)
	}
	// The disk would hide the folder when it comes back.
	if mounted, _ := mountinfo.Mounted(s.dir()); !mounted && fileio.Exists(s.Root, dataDiskUnit) {
		return problem.New("the data disk is not mounted at "+clusterstate.VolumesDir, "see 'systemctl status var-lib-volumes.mount'")
	}
	return nil
}

// create lets a pod of any user write. The folder above keeps the node's other users out.
func (s Store) create(name string) error {
	path := filepath.Join(s.dir(), name)
	if fileio.Exists(path) {
		return nil
	}
	if err := errors.Join(os.MkdirAll(s.dir(), 0o700), os.Chmod(s.dir(), 0o700), os.Mkdir(path, 0o700), os.Chmod(path, 0o777)); err != nil {
		return err
	}
	return atomicfile.Sync(s.dir())
}

// delete only moves the folder aside, as a large one takes longer than the agent may. Sweep removes it.
func (s Store) delete(name string) error {
	if used, _ := filepath.Glob(filepath.Join(s.Root, mounts, name)); len(used) > 0 {
		return errors.New("a pod still has it mounted")
	}
	path := filepath.Join(s.dir(), name)
	if !fileio.Exists(path) {
		return nil
	}
	return os.Rename(path, path+deletedSuffix)
}

const deletedSuffix = ".deleted"

// Sweep removes the data of deleted volumes. It may take long.
func (s Store) Sweep() (err error) {
	deleted, _ := filepath.Glob(filepath.Join(s.dir(), "pvc-*"+deletedSuffix)) // The pattern is sound.
	for _, path := range deleted {
		err = errors.Join(err, os.RemoveAll(path))
	}
	return err
}
