// Package accounts has a node's users and groups follow its release.
//
// ostree merges /etc file by file, so an /etc/passwd that Ignition or an operator has changed would never change
// again. This package merges the account files line by line at each boot, and keeps every ID that the node has used.
package accounts

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/sys/jsonfile"
	"imgbuild/internal/text/problem"
)

const (
	// statePath is in /etc, so that each deployment has the state that belongs to its account files.
	statePath = "/etc/imgbuild/accounts.json"
	// releaseEtc is the /etc that the release came with.
	releaseEtc = "/usr/etc"
	// pendingSuffix marks a file that is written and has yet to replace the one in use.
	pendingSuffix = ".imgbuild-new"
)

var fileNames = []string{"passwd", "group", "shadow", "gshadow"}

// tables returns the files in the order of fileNames.
func (f *files) tables() []*table { return []*table{&f.users, &f.groups, &f.shadow, &f.gshadow} }

// Reconcile brings the accounts in step with the release, and writes a line to log for each change.
// root is put before every path, and is empty on a node.
func Reconcile(root string, log io.Writer) error {
	if err := finishPending(root); err != nil {
		return err
	}
	node, err := readFiles(root + "/etc")
	if err != nil {
		return err
	}
	release, err := readFiles(root + releaseEtc)
	if err != nil {
		return err
	}
	s, err := loadState(root, node, release)
	if err != nil {
		return err
	}
	merged := s.merge(node, release)
	logChanges(log, "user", node.users, merged.users, release.users)
	logChanges(log, "group", node.groups, merged.groups, release.groups)
	owners := ownerMap{movedIDs(release.users, s.Users.IDs), movedIDs(release.groups, s.Groups.IDs)}
	// A file with a wrong owner must not keep a removed user's access.
	ownersErr := owners.apply(root, &s)
	saveErr := save(root, s, node, merged)
	return errors.Join(ownersErr, saveErr)
}

func readFiles(dir string) (files, error) {
	var read files
	for index, t := range read.tables() {
		text, err := os.ReadFile(filepath.Join(dir, fileNames[index]))
		if err != nil {
			return read, err
		}
		*t = parseTable(string(text))
	}
	return read, nil
}

func loadState(root string, node, release files) (s state, err error) {
	err = jsonfile.Read(root+statePath, &s)
	if errors.Is(err, fs.ErrNotExist) {
		return firstState(root, node, release)
	} else if errors.Is(err, jsonfile.ErrDamaged) {
		return s, problem.Errorf("%w, so the accounts stay as they are", err).WithRemedy("remove it and reboot")
	}
	return s, err
}

func logChanges(log io.Writer, kind string, before, after, release table) {
	for _, e := range before {
		if !after.has(e.name()) {
			fmt.Fprintf(log, "Removed the %s %s, which this release does not have. Its files stay.\n", kind, e.name())
		}
	}
	inRelease := release.numbers()
	for _, e := range after {
		if !before.has(e.name()) {
			fmt.Fprintf(log, "Added the %s %s.\n", kind, e.name())
		}
		id, _ := e.id()
		if other, found := inRelease[e.name()]; found && other != id {
			fmt.Fprintf(log, "The %s %s has the ID %d on this node, and %d in the release.\n", kind, e.name(), id, other)
		}
	}
}

// save changes all files or none, also across a power cut: the pending state is written last, and once it exists
// finishPending completes the change. A file that stays the same is not written, so ostree still updates it.
func save(root string, s state, old, merged files) error {
	changed := false
	for index, t := range merged.tables() {
		if t.String() == old.tables()[index].String() {
			continue
		}
		changed = true
		if err := writePending(filepath.Join(root, "etc", fileNames[index]), t.String()); err != nil {
			return err
		}
	}
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	if saved, _ := os.ReadFile(root + statePath); !changed && string(saved) == string(data) {
		return nil
	}
	if _, err := fileio.Keep(root+statePath+pendingSuffix, data, 0o644); err != nil {
		return err
	}
	return finishPending(root)
}

// writePending writes the next content of a file, with that file's mode and owner.
func writePending(path, text string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if err := atomicfile.Write(path+pendingSuffix, []byte(text), info.Mode().Perm()); err != nil {
		return err
	}
	uid, gid := ownerOf(info)
	return os.Chown(path+pendingSuffix, uid, gid)
}

func ownerOf(info fs.FileInfo) (uid, gid int) {
	stat := info.Sys().(*syscall.Stat_t)
	return int(stat.Uid), int(stat.Gid)
}

// finishPending puts the pending files in use if they are complete, and else removes them.
func finishPending(root string) error {
	_, err := os.Stat(root + statePath + pendingSuffix)
	complete := err == nil
	for _, name := range fileNames {
		path := filepath.Join(root, "etc", name)
		if complete {
			err = os.Rename(path+pendingSuffix, path)
		} else {
			err = os.Remove(path + pendingSuffix)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if !complete {
		return nil
	}
	if err := atomicfile.Sync(root + "/etc"); err != nil {
		return err
	}
	if err := os.Rename(root+statePath+pendingSuffix, root+statePath); err != nil {
		return err
	}
	return atomicfile.Sync(filepath.Dir(root + statePath))
}
