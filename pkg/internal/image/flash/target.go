package flash

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"imgbuild/internal/sys/blockdev"
	"imgbuild/internal/text/problem"
)

// Target is a disk or a file that may be written. It is held open from the checks on, so that
// what is written is what the user was shown.
type Target struct {
	// Path is as the user named it.
	Path string
	// Disk has only a Size, for a file.
	Disk blockdev.Disk
	file *os.File
	stat fs.FileInfo
}

// Removable returns the disks that a user may mean.
func Removable() []blockdev.Disk {
	return slices.DeleteFunc(blockdev.List("/"), func(disk blockdev.Disk) bool { return !disk.Removable || disk.Use().System() })
}

// OpenTargets checks all before it returns any.
func OpenTargets(paths []string, image *Image) (targets []*Target, err error) {
	var errs []error
	for _, path := range paths {
		target, err := openTarget(path, image, targets)
		errs = append(errs, err)
		if err == nil {
			targets = append(targets, target)
		}
	}
	if err := errors.Join(errs...); err != nil {
		CloseAll(targets)
		return nil, err
	}
	return targets, nil
}

// CloseAll lets others use the disks again.
func CloseAll(targets []*Target) {
	for _, target := range targets {
		_ = target.file.Close()
	}
}

// IsFile holds for a file that stands for a disk.
func (t *Target) IsFile() bool { return t.stat.Mode().IsRegular() }

func (t *Target) String() string {
	switch {
	case t.Disk.Name == "":
		return fmt.Sprintf("%s (a file, %s)", t.Path, blockdev.Size(t.Disk.Size))
	case t.Disk.Bus != "" && !t.Disk.Removable:
		return t.Disk.String() + ", a BUILT-IN disk"
	}
	return t.Disk.String()
}

func openTarget(path string, image *Image, others []*Target) (t *Target, err error) {
	t = &Target{Path: path}
	if t.stat, err = os.Stat(path); err != nil {
		return nil, problem.Errorf("%s: %w", path, errors.Unwrap(err)).WithRemedy("'imgbuild flash' lists the removable disks")
	}
	isDevice := t.stat.Mode().Type() == fs.ModeDevice
	switch {
	case !isDevice && !t.stat.Mode().IsRegular():
		return nil, problem.Errorf("%s is no disk", path).WithRemedy("'imgbuild flash' lists the removable ones")
	case image.named != nil && sameDevice(t.stat, image.named):
		return nil, problem.Errorf("%s is the image itself", path).WithRemedy("name the disk to write it to")
	case slices.ContainsFunc(others, func(other *Target) bool { return sameDevice(t.stat, other.stat) }):
		return nil, problem.Errorf("%s is named twice", path).WithRemedy("name each disk once")
	case isDevice:
		if t.Disk, err = idleDisk(path, t.stat); err != nil {
			return nil, err
		}
	default:
		for _, loop := range blockdev.LoopsOn(t.stat) {
			if err := checkIdle(loop); err != nil {
				return nil, fmt.Errorf("%s is attached to a loop device: %w", path, err)
			}
		}
	}
	if err := t.open(isDevice); err != nil {
		return nil, err
	}
	if t.Disk.Size, err = t.file.Seek(0, io.SeekEnd); err == nil && t.Disk.Size < image.Size {
		err = problem.Errorf("%s is too small for this image of %s", t, blockdev.Size(image.Size)).WithRemedy("use a larger one")
	}
	if err != nil {
		_ = t.file.Close()
		return nil, err
	}
	return t, nil
}

func deviceNumber(stat fs.FileInfo) uint64 { return stat.Sys().(*syscall.Stat_t).Rdev }

func sameDevice(a, b fs.FileInfo) bool {
	return os.SameFile(a, b) || a.Mode().Type() == fs.ModeDevice && b.Mode().Type() == fs.ModeDevice && deviceNumber(a) == deviceNumber(b)
}

func idleDisk(path string, stat fs.FileInfo) (disk blockdev.Disk, err error) {
	dir, err := filepath.EvalSymlinks(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(deviceNumber(stat)), unix.Minor(deviceNumber(stat))))
	if err != nil {
		return disk, problem.Errorf("%s is not there any more", path).WithRemedy("plug it in again")
	}
	if _, err := os.Stat(filepath.Join(dir, "partition")); err == nil {
		return disk, problem.Errorf("%s is a partition, and an image brings its own", path).
			WithRemedy("name the whole disk, which is /dev/%s", filepath.Base(filepath.Dir(dir)))
	}
	disk = blockdev.Read("/", filepath.Base(dir))
	switch err = checkIdle(disk); {
	case err != nil:
	case disk.ReadOnly:
		err = problem.Errorf("%s is write-protected", disk).WithRemedy("move its switch, or use another")
	case disk.Size > 0 && disk.SectorSize != sectorSize:
		err = problem.Errorf("%s has sectors of %d bytes, and images need %d", disk, disk.SectorSize, sectorSize).WithRemedy("use another disk")
	}
	return disk, err
}

func checkIdle(disk blockdev.Disk) (err error) {
	switch use := disk.Use(); {
	case use.System():
		err = problem.Errorf("%s holds the running system", disk).WithRemedy("'imgbuild flash' lists the removable disks")
	case len(use.Mounts) > 0:
		err = problem.Errorf("%s is mounted at %s", disk, strings.Join(use.Mounts, " and ")).WithRemedy("unmount it first")
	case use.Swap:
		err = problem.Errorf("%s is in use as swap", disk).WithRemedy("run swapoff first")
	case len(use.Holders) > 0:
		err = problem.Errorf("%s is a part of %s", disk, strings.Join(use.Holders, " and ")).WithRemedy("stop or close that first")
	}
	return err
}

// open goes past the host's cache for a device: reading back from that would prove nothing.
func (t *Target) open(isDevice bool) (err error) {
	flags := os.O_RDWR
	if isDevice {
		flags |= unix.O_EXCL | unix.O_DIRECT
	}
	switch t.file, err = os.OpenFile(t.Path, flags, 0); {
	case errors.Is(err, fs.ErrPermission):
		return problem.Errorf("you may not write to %s", t.Path).WithRemedy("run this with sudo")
	case errors.Is(err, unix.EBUSY):
		return problem.Errorf("%s is in use by another program, or mounted in a container", t).WithRemedy("end that first")
	}
	return err
}
