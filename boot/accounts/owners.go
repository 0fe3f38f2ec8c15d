package accounts

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/filesum"
)

// copiesDir holds the copies that cover files in /usr.
const copiesDir = "/run/imgbuild/owners"

// ownerMap gives the node's ID for each ID of the release that the node does not share. It is nearly always empty.
type ownerMap struct{ uids, gids map[int]int }

func movedIDs(release table, onNode numbers) map[int]int {
	moved := map[int]int{}
	for name, id := range release.numbers() {
		if own, known := onNode[name]; known && own != id {
			moved[id] = own
		}
	}
	return moved
}

// ownerOnNode returns the owner that one of the release's files needs on this node.
func (m ownerMap) ownerOnNode(info fs.FileInfo) (uid, gid int, differs bool) {
	uid, gid = ownerOf(info)
	if own, moved := m.uids[uid]; moved {
		uid, differs = own, true
	}
	if own, moved := m.gids[gid]; moved {
		gid, differs = own, true
	}
	return uid, gid, differs
}

// apply gives the release's files to the accounts that they are meant for. Those in /var need nothing, as
// systemd-tmpfiles makes them by name.
func (m ownerMap) apply(root string, s *state) error {
	var errs []error
	for path, digest := range s.Reowned {
		errs = append(errs, resetToRelease(root, path, digest))
	}
	s.Reowned = map[string]string{}
	if len(m.uids)+len(m.gids) == 0 {
		return errors.Join(errs...)
	}
	err := filepath.WalkDir(root+"/usr", func(source string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		if _, _, differs := m.ownerOnNode(info); !differs {
			return nil
		}
		path := strings.TrimPrefix(source, root)
		if strings.HasPrefix(path, releaseEtc+"/") {
			errs = append(errs, m.reownInEtc(root, strings.TrimPrefix(path, "/usr"), info, s.Reowned))
		} else if info.Mode().IsRegular() && !strings.HasPrefix(path, "/usr/share/factory/") {
			errs = append(errs, m.cover(root, path, info))
		}
		return nil
	})
	return errors.Join(append(errs, err)...)
}

// reownInEtc changes the owner of a file or folder that is as the release has it.
func (m ownerMap) reownInEtc(root, path string, release fs.FileInfo, reowned map[string]string) error {
	info, err := os.Lstat(root + path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	uid, gid := ownerOf(info)
	if releaseUID, releaseGID := ownerOf(release); uid != releaseUID || gid != releaseGID || info.Mode().Type() != release.Mode().Type() {
		return nil
	}
	if info.Mode().IsRegular() {
		digest := digestOf(root + path)
		if digest != digestOf(root+"/usr"+path) {
			return nil
		}
		reowned[path] = digest
	}
	uid, gid, _ = m.ownerOnNode(release)
	return setOwner(root+path, uid, gid, info.Mode())
}

// resetToRelease undoes reownInEtc, unless the file was edited since. ostree takes another owner for a local
// change, and would never update the file again.
func resetToRelease(root, path, digest string) error {
	if digestOf(root+path) != digest {
		return nil
	}
	release, err := os.Lstat(root + "/usr" + path)
	if errors.Is(err, fs.ErrNotExist) {
		return os.Remove(root + path)
	} else if err != nil || !release.Mode().IsRegular() {
		return err
	}
	uid, gid := ownerOf(release)
	return copyFile(root+"/usr"+path, root+path, uid, gid, release.Mode())
}

// cover mounts a copy with the right owner over a file in the read-only /usr, such as a setgid program.
func (m ownerMap) cover(root, path string, info fs.FileInfo) error {
	target, copied := root+path, root+copiesDir+path
	if _, err := os.Stat(copied); err == nil {
		return nil // It is covered since earlier in this boot.
	}
	if err := os.MkdirAll(filepath.Dir(copied), 0o700); err != nil {
		return err
	}
	uid, gid, _ := m.ownerOnNode(info)
	if err := copyFile(target, copied, uid, gid, info.Mode()); err != nil {
		return err
	}
	err := unix.Mount(copied, target, "", unix.MS_BIND, "")
	if err == nil {
		// This also drops the nosuid and noexec of /run.
		err = unix.Mount("", target, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, "")
	}
	if err != nil {
		return fmt.Errorf("cannot mount a copy over %s: %w", path, err)
	}
	return nil
}

func copyFile(source, target string, uid, gid int, mode fs.FileMode) error {
	if err := atomicfile.Copy(target, source, mode.Perm()); err != nil {
		return err
	}
	return setOwner(target, uid, gid, mode)
}

// setOwner sets the mode again, because a change of owner clears setuid and setgid.
func setOwner(path string, uid, gid int, mode fs.FileMode) error {
	if err := os.Lchown(path, uid, gid); err != nil || mode&fs.ModeSymlink != 0 {
		return err
	}
	return os.Chmod(path, mode)
}

// digestOf returns "" for a file that cannot be read.
func digestOf(path string) string {
	digest, _ := filesum.OfFile(context.Background(), path)
	return digest
}
