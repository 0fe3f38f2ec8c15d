package source

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/api/joinfile/detect"
	"imgbuild/internal/api/stickreport"
)

// maxReplies is how often one stick is written while it stays in. A fault that comes and goes must
// not wear it out.
const maxReplies = 30

const settleTime = 10 * time.Second

var writableTypes = []string{"vfat", "exfat", "ext4"}

// Reply is a machine's folder on a stick.
type Reply struct {
	Folder       string
	Report, Logs []byte
}

// Replier writes to the sticks that ask for it. It looks at each read-only first.
type Replier struct {
	Options Options
	// Foreign reports whether a credential is for another cluster than the node's.
	Foreign func(*joinfile.Credential) bool
	// Say is told when a stick has been written, and is no longer mounted.
	Say func(device string)

	sticks map[volumeID]*correspondent
}

type correspondent struct {
	// fsType is empty for a stick that is not to be written.
	fsType        string
	looked        bool
	tries, writes int
	plugged       time.Time
	verdict       string
}

// Answer gives each such stick a verdict that it lacks, unless that is empty. compose is called only then.
func (r *Replier) Answer(ctx context.Context, verdict string, compose func() Reply) {
	present, reply := map[volumeID]*correspondent{}, sync.OnceValue(compose)
	for _, v := range listVolumes(r.Options.Root) {
		id := volumeID{v.name, v.medium}
		c := r.sticks[id]
		if c == nil {
			c = &correspondent{plugged: time.Now()}
		}
		// What is on the stick may be about to change the verdict.
		present[id] = c
		if verdict == "" || time.Since(c.plugged) < settleTime {
			continue
		}
		if !c.looked && c.tries < visitTries && v.mount == nil {
			r.look(ctx, v, c)
		}
		if c.fsType == "" || c.verdict == verdict || c.writes >= maxReplies || v.mount != nil {
			continue
		}
		err := r.write(ctx, v, c.fsType, reply)
		if errors.Is(err, errInUse) {
			continue
		}
		c.verdict, c.writes = verdict, c.writes+1
		r.Options.Notice(replySubject(id), err)
		if err == nil {
			r.Say("/dev/" + v.name)
		}
	}
	for id := range r.sticks {
		if present[id] == nil {
			r.Options.Notice(replySubject(id), nil)
		}
	}
	r.sticks = present
}

func replySubject(id volumeID) string { return "the report on /dev/" + id.name }

func (r *Replier) look(ctx context.Context, v volume, c *correspondent) {
	var ours bool
	c.tries++
	fsType, err := r.Options.visit(ctx, v, mountPoint+"-reply", func(dir string) error {
		// The Watcher says why a stick is not trusted.
		_, err := r.Options.withTrusted(dir, func(dir string) (err error) {
			ours, err = r.asksForReply(dir)
			return err
		})
		return err
	})
	c.looked = err == nil
	if c.looked && ours && slices.Contains(writableTypes, fsType) {
		c.fsType = fsType
	}
}

func (r *Replier) asksForReply(dir string) (bool, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return false, err
	}
	defer root.Close()
	files, err := listFiles(root.FS())
	return err == nil && hasMarker(root.FS()) && !slices.ContainsFunc(credentialFiles(root.FS(), slices.Concat(files...)), func(name string) bool {
		credential, err := readCredential(root.FS(), name)
		return err == nil && r.Foreign(credential)
	}), err
}

func hasMarker(volume fs.FS) bool {
	return slices.ContainsFunc([]string{".", "imgbuild"}, func(folder string) bool {
		data, _ := detect.ReadFile(volume, path.Join(folder, stickreport.MarkerFile))
		return stickreport.IsMarker(data)
	})
}

var errInUse = errors.New("the volume is being read")

// write keeps the stick mounted for no longer than the two files take.
func (r *Replier) write(ctx context.Context, v volume, fsType string, compose func() Reply) (err error) {
	reply := compose()
	lock := r.Options.lockOf(v)
	if !lock.TryLock() {
		return errInUse
	}
	defer lock.Unlock()
	// Composing takes seconds, in which the stick may have been swapped for another.
	if !slices.ContainsFunc(listVolumes(r.Options.Root), func(now volume) bool { return now.name == v.name && now.medium == v.medium && now.mount == nil }) {
		return errInUse
	}
	// The agent's own end does not cut this short.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), volumeTimeout)
	defer cancel()
	target := filepath.Join(r.Options.Root, mountPoint+"-reply")
	if _, err := r.Options.Run(ctx, "mount", "--internal-only", "--read-write", "-t", fsType, "-o", "nosuid,nodev,noexec",
		filepath.Join(r.Options.Root, "dev", v.name), target); err != nil {
		return errors.New("the stick is write-protected or damaged, which does not hinder joining")
	}
	err = writeReply(target, reply)
	if _, unmountErr := r.Options.Run(ctx, "umount", target); unmountErr != nil {
		_, _ = r.Options.Run(context.WithoutCancel(ctx), "umount", "--lazy", target) // It was pulled.
		err = errors.Join(err, unmountErr)
	}
	if err != nil {
		return fmt.Errorf("the stick is full or was pulled, which does not hinder joining (%w)", err)
	}
	return nil
}

func writeReply(dir string, reply Reply) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	folder := path.Join(stickreport.Dir, reply.Folder)
	if err := root.MkdirAll(folder, 0o755); err != nil {
		return err
	}
	// The old logs go first: on a full stick, they make room for the verdict.
	logs := path.Join(folder, stickreport.LogsFile)
	if err := root.Remove(logs); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := replace(root, path.Join(folder, stickreport.ReportFile), reply.Report); err != nil {
		return err
	}
	return replace(root, logs, reply.Logs)
}

// replace is atomicfile.Write within a root, which no link on the stick can lead out of.
func replace(root *os.Root, name string, data []byte) error {
	partial := name + ".partial"
	_ = root.Remove(partial) // If it stays, the next line fails.
	file, err := root.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return errors.Join(err, root.Remove(partial))
	}
	return root.Rename(partial, name)
}
