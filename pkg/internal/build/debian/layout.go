package debian

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"imgbuild/pkg/internal/input/field"
)

// factoryDir holds the first content of the files that a node keeps in /var.
const factoryDir = "/usr/share/factory"

// adaptToOSTree gives the tree the layout that ostree deploys: defaults in /usr/etc, an
// empty /var, and everything writable linked into it.
func adaptToOSTree() error {
	var errs []error
	for _, folder := range field.StateLinks {
		link, _ := filepath.Rel(filepath.Dir(folder.Path), folder.Target)
		// Unlike os.Rename, this replaces an empty folder such as /var/opt.
		errs = append(errs, syscall.Rename(tree+folder.Path, tree+folder.Target), linkInTree(folder.Path, link))
	}
	errs = append(errs,
		// These want folders where there are links now.
		removeInTree("usr/lib/tmpfiles.d/home.conf", "usr/lib/tmpfiles.d/provision.conf"),
		// The package database describes /usr, and must change with it.
		removeInTree("var/lib/dpkg/*-old", "var/lib/ucf", "etc/*-", "etc/.pwd.lock", "boot/*", "dev/*", "run/*", "tmp/*"),
		os.Rename(tree+"/var/lib/dpkg", tree+"/usr/share/dpkg/database"),
		linkInTree("/var/lib/dpkg", "../../usr/share/dpkg/database"),
		emptyVar(tree, ownerNames{accountIDs("/etc/passwd"), accountIDs("/etc/group")}),
		os.Rename(tree+"/etc", tree+"/usr/etc"),
		os.Mkdir(tree+"/sysroot", 0o755),
		linkInTree("/ostree", "sysroot/ostree"),
	)
	return errors.Join(errs...)
}

// emptyVar replaces the content of root's /var with rules by which systemd-tmpfiles makes
// it at boot. An upgrade never touches /var, but brings new rules.
func emptyVar(root string, owners ownerNames) error {
	var rules strings.Builder
	err := filepath.WalkDir(root+"/var", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == root+"/var" {
			return err
		}
		rule, err := tmpfilesRule(root, strings.TrimPrefix(path, root), owners)
		rules.WriteString(rule)
		return err
	})
	if err != nil {
		return err
	}
	// The name sorts last: where a package has a rule of its own, that one counts.
	return errors.Join(
		os.WriteFile(root+"/usr/lib/tmpfiles.d/zz-imgbuild-var.conf", []byte(rules.String()), 0o644),
		os.RemoveAll(root+"/var"),
		os.Mkdir(root+"/var", 0o755),
	)
}

// ownerNames name the owners in rules, because a node may have other IDs than the release.
type ownerNames struct{ users, groups map[int]string }

func nameOrID(names map[int]string, id uint32) string { return cmp.Or(names[int(id)], fmt.Sprint(id)) }

func tmpfilesRule(root, path string, owners ownerNames) (string, error) {
	info, err := os.Lstat(root + path)
	if err != nil {
		return "", err
	}
	stat := info.Sys().(*syscall.Stat_t)
	// The colons apply mode and owner on creation alone, so a later change by the user holds.
	subject := fmt.Sprintf("%s :%04o :%s :%s -", escapeSpecifiers(strconv.Quote(path)), stat.Mode&0o7777,
		nameOrID(owners.users, stat.Uid), nameOrID(owners.groups, stat.Gid))
	switch {
	case info.IsDir():
		return "d " + subject + "\n", nil
	case info.Mode()&fs.ModeSymlink != 0:
		target, err := os.Readlink(root + path)
		return "L " + subject + " " + escapeSpecifiers(target) + "\n", err
	case !info.Mode().IsRegular() || strings.HasPrefix(path, "/var/log/"):
		return "", nil
	}
	kept := root + factoryDir + path
	if err := os.MkdirAll(filepath.Dir(kept), 0o755); err != nil {
		return "", err
	}
	return "C " + subject + "\n", os.Rename(root+path, kept)
}

func escapeSpecifiers(text string) string { return strings.ReplaceAll(text, "%", "%%") }
