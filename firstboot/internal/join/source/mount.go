package source

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"imgbuild/internal/sys/backoff"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
)

const (
	mountPoint = "/run/imgbuild/stick"
	// volumeTimeout keeps a dying stick from hiding the next one.
	volumeTimeout = 2 * time.Minute
	// blkid exits with this when it recognises nothing.
	blkidNothingFound = 2
)

var (
	// mountOptions has the file systems that are read. Even on a read-only mount ext4 replays
	// its journal and frees orphans, unless the device is read-only, as a loop device is then.
	mountOptions = map[string]string{"vfat": "", "exfat": "", "iso9660": "",
		"ext4": ",noload,loop", "ext3": ",noload,loop", "ext2": ",loop"}
	// foreignTypes are worth a notice, since someone may have put a credential on one.
	foreignTypes = []string{"ntfs", "udf", "hfsplus", "apfs", "xfs", "btrfs", "f2fs"}
)

// locks has a lock for each device. The kernel mounts none for reading and for writing at once.
var locks sync.Map

func (o Options) lockOf(v volume) *sync.RWMutex {
	lock, _ := locks.LoadOrStore(filepath.Join(o.Root, v.name), new(sync.RWMutex))
	return lock.(*sync.RWMutex)
}

// visit has read look at a volume, which is mounted read-only for as long. It returns the kind of
// filesystem, and does not call read for one that is not read.
func (o Options) visit(ctx context.Context, v volume, at string, read func(dir string) error) (fsType string, err error) {
	if v.mount != nil {
		if _, readable := mountOptions[v.mount.fsType]; readable {
			err = read(filepath.Join(o.Root, v.mount.point))
		}
		return v.mount.fsType, err
	}
	ctx, cancel := context.WithTimeout(ctx, volumeTimeout)
	defer cancel()
	lock := o.lockOf(v)
	for !lock.TryRLock() {
		if !backoff.Sleep(ctx, 50*time.Millisecond) {
			return "", problem.New("it is still being written", "plug it in again")
		}
	}
	defer lock.RUnlock()
	device := filepath.Join(o.Root, "dev", v.name)
	if !fileio.Exists(device) {
		return "", errors.New("it has no device node yet")
	}
	output, err := o.Run(ctx, "blkid", "--probe", "--output", "value", "--match-tag", "TYPE", device)
	if exit := (*exec.ExitError)(nil); err != nil && (!errors.As(err, &exit) || exit.ExitCode() != blkidNothingFound) {
		return "", problem.Errorf("cannot tell its file system (%w)", err).WithRemedy("plug it in again")
	}
	fsType = strings.TrimSpace(output)
	options, readable := mountOptions[fsType]
	if !readable {
		return fsType, nil
	}
	target := filepath.Join(o.Root, at)
	if err := os.MkdirAll(target, 0o700); err != nil {
		return fsType, err
	}
	unmount := func() { _, _ = o.Run(context.WithoutCancel(ctx), "umount", "--lazy", target) }
	if left, _ := os.ReadDir(target); len(left) > 0 {
		unmount() // An agent was killed while it read.
	}
	defer unmount()
	if _, err := o.Run(ctx, "mount", "--internal-only", "-t", fsType, "-o", "ro,nosuid,nodev,noexec"+options, device, target); err != nil {
		return fsType, problem.Errorf("cannot mount it (%w)", err).WithRemedy("check it on another machine")
	}
	return fsType, read(target)
}
