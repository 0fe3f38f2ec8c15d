package accounts

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"imgbuild/internal/osimage/bootlayout"
)

// firstRegularID is where useradd starts to number people's accounts.
const firstRegularID = 1000

// The places of fields in a line of shadow.
const (
	passwordField = 1
	changedField  = 2
)

// firstState returns the state of a node that has none: a new node, or one that comes from a release that kept none.
func firstState(root string, node, release files) (state, error) {
	dir := previousDeployment(root)
	if dir == "" {
		return state{Users: history{Release: release.users.String()}, Groups: history{Release: release.groups.String()}}, nil
	}
	previousNode, err := readFiles(dir + "/etc")
	if err != nil {
		return state{}, err
	}
	previous, err := readFiles(dir + releaseEtc)
	if err != nil {
		return state{}, err
	}
	// An account that the node never got counts as new, and so do its memberships.
	users := previous.users.without(func(e entry) bool { return !previousNode.users.has(e.name()) })
	groups := previous.groups.without(func(e entry) bool { return !previousNode.groups.has(e.name()) })
	for _, group := range groups {
		if _, ok := group.id(); ok {
			group[membersField] = strings.Join(slices.DeleteFunc(group.members(), func(name string) bool { return !users.has(name) }), ",")
		}
	}
	for _, user := range usersOfFirstImage(node) {
		if users.has(user.name()) {
			continue
		}
		users = append(users, user)
		if own := node.groups.find(user.name()); own != nil && !groups.has(user.name()) {
			groups = append(groups, own)
		}
	}
	return state{
		Users:  history{Release: users.String(), IDs: previousNode.users.numbers()},
		Groups: history{Release: groups.String(), IDs: previousNode.groups.numbers()},
	}, nil
}

// previousDeployment returns the folder of the deployment that the node ran before this one, or "".
func previousDeployment(root string) (previous string) {
	running, _ := os.Stat(root + "/usr")
	dirs, _ := filepath.Glob(root + "/sysroot/ostree/deploy/" + bootlayout.StateRoot + "/deploy/*")
	var newest time.Time
	for _, dir := range dirs {
		usr, usrErr := os.Stat(dir + "/usr")
		etc, etcErr := os.Stat(dir + "/etc")
		if usrErr == nil && etcErr == nil && !os.SameFile(usr, running) && etc.ModTime().After(newest) {
			previous, newest = dir, etc.ModTime()
		}
	}
	return previous
}

// usersOfFirstImage finds the blueprint's users of the image that the node was installed from, which may be gone
// from the disk. The builder's useradd left their password as "!" with the image's date, and Ignition, which never
// writes "!" by itself, added its own users after them. Without such a later user nothing is certain.
func usersOfFirstImage(node files) table {
	daemon := node.shadow.find("daemon")
	if len(daemon) <= changedField {
		return nil
	}
	var candidates, certain table
	for _, user := range node.users {
		shadow := node.shadow.find(user.name())
		if id, _ := user.id(); id < firstRegularID || user.name() == "nobody" || len(shadow) <= changedField {
			continue
		}
		if shadow[passwordField] != "!" {
			certain = candidates
		} else if shadow[changedField] == daemon[changedField] {
			candidates = append(candidates, user)
		}
	}
	return certain
}
