package source

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"imgbuild/firstboot/internal/backoff"
	"imgbuild/firstboot/internal/nodefile"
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

// sighting is what the watcher knows of a volume that is plugged in.
type sighting struct {
	medium string
	done   bool
	retry  backoff.Backoff
	due    time.Time
}

// watchVolumes reads each medium once. An offer outlives its stick, which may be on its
// way to the next machine by the time that this one is ready to join.
func (w *Watcher) watchVolumes(ctx context.Context) {
	markScanned := sync.OnceFunc(func() { close(w.scanned) })
	defer markScanned()
	seen := map[string]*sighting{}
	for {
		present := map[string]*sighting{}
		for _, v := range listVolumes(w.options.Root) {
			s := seen[v.name]
			if s == nil || s.medium != v.medium {
				s = &sighting{medium: v.medium, retry: backoff.Backoff{First: 2 * w.options.Interval, Max: 60 * w.options.Interval}}
			}
			if present[v.name] = s; !s.done && !time.Now().Before(s.due) {
				findings, err := w.readVolume(ctx, v)
				if ctx.Err() != nil {
					return
				}
				s.done, s.due = err == nil, time.Now().Add(s.retry.Next())
				if err != nil {
					findings = []finding{{fault: err}}
				}
				w.publishVolume(v, findings)
			}
		}
		for name := range seen {
			if present[name] == nil {
				w.withdraw("/dev/"+name, func(source string) bool { return w.offers[source] == nil })
			}
		}
		seen = present
		markScanned()
		if !backoff.Sleep(ctx, w.options.Interval) {
			return
		}
	}
}

func (w *Watcher) publishVolume(v volume, findings []finding) {
	device := "/dev/" + v.name
	current := map[string]bool{}
	for _, f := range findings {
		if w.options.Joined && f.offer == nil && !profileName.MatchString(filepath.Base(f.path)) {
			continue
		}
		source := strings.TrimSuffix(device+":"+f.path, ":")
		current[source] = true
		w.publish(source, f.offer, f.fault)
	}
	w.withdraw(device, func(source string) bool { return !current[source] })
}

// withdraw drops the sources on a device that stale picks. It calls stale under the lock.
func (w *Watcher) withdraw(device string, stale func(source string) bool) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for source := range w.noticed {
		if on, _, _ := strings.Cut(source, ":"); on == device && stale(source) {
			delete(w.offers, source)
			delete(w.noticed, source)
			w.options.Notice(source, nil)
		}
	}
}

func (w *Watcher) readVolume(ctx context.Context, v volume) ([]finding, error) {
	if v.mount != nil {
		if _, readable := mountOptions[v.mount.fsType]; !readable {
			return nil, nil
		}
		return searchVolume(filepath.Join(w.options.Root, v.mount.point), v.booted)
	}
	ctx, cancel := context.WithTimeout(ctx, volumeTimeout)
	defer cancel()
	device := filepath.Join(w.options.Root, "dev", v.name)
	if !nodefile.Exists(device) {
		return nil, errors.New("it has no device node yet")
	}
	output, err := w.options.Run(ctx, "blkid", "--probe", "--output", "value", "--match-tag", "TYPE", device)
	if exit := (*exec.ExitError)(nil); err != nil && (!errors.As(err, &exit) || exit.ExitCode() != blkidNothingFound) {
		return nil, fmt.Errorf("cannot tell its file system (%w): plug it in again", err)
	}
	fsType := strings.TrimSpace(output)
	options, readable := mountOptions[fsType]
	if slices.Contains(foreignTypes, fsType) {
		return []finding{{fault: fmt.Errorf("%s is not read: use FAT, exFAT, ext4 or ISO 9660", fsType)}}, nil
	} else if !readable {
		return nil, nil
	}
	target := filepath.Join(w.options.Root, mountPoint)
	if err := os.MkdirAll(target, 0o700); err != nil {
		return nil, err
	}
	unmount := func() { _, _ = w.options.Run(context.WithoutCancel(ctx), "umount", "--lazy", target) }
	if left, _ := os.ReadDir(target); len(left) > 0 {
		unmount() // An agent was killed while it read.
	}
	defer unmount()
	if _, err := w.options.Run(ctx, "mount", "--internal-only", "-t", fsType, "-o", "ro,nosuid,nodev,noexec"+options, device, target); err != nil {
		return nil, fmt.Errorf("cannot mount it (%w): check it on another machine", err)
	}
	return searchVolume(target, false)
}
