package source

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"imgbuild/internal/sys/backoff"
	"imgbuild/internal/text/problem"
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
				s = &sighting{medium: v.medium, retry: backoff.Default()}
			}
			present[v.name] = s
			if !s.done && !time.Now().Before(s.due) {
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
		if !backoff.Sleep(ctx, scanInterval) {
			return
		}
	}
}

func (w *Watcher) publishVolume(v volume, findings []finding) {
	device := "/dev/" + v.name
	current := map[string]bool{}
	for _, f := range findings {
		if w.options.Joined && f.offer == nil && !f.untrusted && !profileName.MatchString(filepath.Base(f.path)) {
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

func (w *Watcher) readVolume(ctx context.Context, v volume) (findings []finding, err error) {
	fsType, err := w.options.visit(ctx, v, mountPoint, func(dir string) error {
		fault, err := w.options.withTrusted(dir, func(dir string) (err error) {
			findings, err = searchVolume(dir, v.booted)
			return err
		})
		if fault != nil {
			findings = []finding{{fault: fault, untrusted: true}}
		}
		return err
	})
	if v.mount == nil && slices.Contains(foreignTypes, fsType) {
		return []finding{{fault: problem.Errorf("%s is not read", fsType).WithRemedy("use FAT, exFAT, ext4 or ISO 9660")}}, nil
	}
	return findings, err
}

// visitTries is how often a medium may fail to mount before it has to be plugged in again.
const visitTries = 5

// Visitor shows each medium that is plugged in once, for reading that may take minutes. It mounts
// beside a Watcher, and so holds up no search for a credential.
type Visitor struct {
	options Options
	name    string
	tries   map[volumeID]int
}

type volumeID struct{ name, medium string }

// NewVisitor uses the Root and Run of options. Each Visitor needs a name of its own, for its mount point.
func NewVisitor(options Options, name string) *Visitor { return &Visitor{options: options, name: name} }

// Visit calls visit for each medium that it has not shown yet.
func (s *Visitor) Visit(ctx context.Context, visit func(device, dir string)) {
	tries := map[volumeID]int{}
	for _, v := range listVolumes(s.options.Root) {
		id := volumeID{v.name, v.medium}
		tries[id] = s.tries[id] + 1
		if tries[id] > visitTries {
			continue
		}
		// The Watcher tells of a volume that cannot be read.
		if _, err := s.options.visit(ctx, v, mountPoint+"-"+s.name, func(dir string) error { visit("/dev/"+v.name, dir); return nil }); err == nil {
			tries[id] = visitTries
		}
	}
	s.tries = tries
}
