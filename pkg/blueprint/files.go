package blueprint

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/enrol"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/input/field"
	"imgbuild/pkg/internal/input/tomlfile"
	"imgbuild/pkg/nodeconfig"
)

// InOS says whether the file is part of the OS. The others are state in /var, which
// Ignition writes at first boot.
func (f File) InOS() bool { return inOS(f.Path) }

// InOS says whether the directory is part of the OS. The others are state in /var, which
// Ignition makes at first boot.
func (d Directory) InOS() bool { return inOS(d.Path) }

func inOS(path string) bool { return !field.Within(field.RealPath(path), "/var") }

// UnixMode returns the mode of a loaded blueprint's file, as chmod(2) takes it.
func (f File) UnixMode() uint32 { return unixMode(f.Mode, 0o644) }

// UnixMode returns the mode of a loaded blueprint's directory, as chmod(2) takes it.
func (d Directory) UnixMode() uint32 { return unixMode(d.Mode, 0o755) }

func unixMode(text string, unset uint32) uint32 {
	mode, err := strconv.ParseUint(text, 8, 12)
	if err != nil {
		return unset
	}
	return uint32(mode)
}

// ID returns the owner's number, unless it is given by name.
func (o Owner) ID() (id int, ok bool) {
	if o == "" {
		return 0, true
	}
	id, err := strconv.Atoi(string(o))
	return id, err == nil
}

// IsRoot also holds for no owner at all.
func (o Owner) IsRoot() bool { return o == "" || o == "root" || o == "0" }

func (r *reader) checkFiles(c *Customizations) {
	seen := tomlfile.Seen{}
	var valid []*string
	check := func(entry any, path, mode *string, user, group *Owner, pathRule tomlfile.Rule) bool {
		r.Optional(mode, octalMode)
		r.checkOwner(user)
		r.checkOwner(group)
		if !r.Required(entry, "path", path, pathRule) {
			return false
		}
		if !inOS(*path) && unixMode(*mode, 0) > 0o777 {
			r.Fail(mode, "Ignition writes "+*path+" at first boot, and cannot set setuid, setgid or sticky bits",
				"use a mode up to 0777, or set the bits with a line in /etc/tmpfiles.d")
		}
		r.Unique(seen, field.RealPath(*path), path)
		valid = append(valid, path)
		return true
	}
	for i := range c.Directories {
		d := &c.Directories[i]
		check(d, &d.Path, &d.Mode, &d.User, &d.Group, directoryPath)
	}
	files := map[string]bool{}
	for i := range c.Files {
		if f := &c.Files[i]; check(f, &f.Path, &f.Mode, &f.User, &f.Group, nodePath) {
			files[field.RealPath(f.Path)] = true
		}
	}
	for _, entry := range valid {
		for parent := path.Dir(field.RealPath(*entry)); parent != "/"; parent = path.Dir(parent) {
			if files[parent] {
				r.Fail(entry, fmt.Sprintf("%s cannot lie inside the file on line %d", *entry, seen[parent].Line), "change one of the paths")
			}
		}
	}
}

func (r *reader) checkOwner(owner *Owner) {
	if id, numeric := owner.ID(); !numeric {
		_, err := field.AccountName(string(*owner))
		r.Report(r.Places[owner], err)
	} else if !validID(id) {
		r.Fail(owner, fmt.Sprintf("%d is not a valid ID", id), "give the name or the ID of a user or a group")
	}
}

func octalMode(text string) (string, error) {
	mode, err := strconv.ParseUint(strings.TrimPrefix(text, "0o"), 8, 12)
	if err != nil || len(text) < 3 {
		return "", problem.New(fmt.Sprintf("%.100q is not an octal mode", text), `write it as in "0644"`)
	}
	return fmt.Sprintf("%04o", mode), nil
}

// managedPaths are imgbuild's to write, each with the way to get what the user is after.
var managedPaths = map[string]string{
	"/etc/fstab":            "declare file systems in a Butane file",
	"/etc/passwd":           "use [[customizations.user]]",
	"/etc/shadow":           "use [[customizations.user]]",
	"/etc/group":            "use [[customizations.group]]",
	"/etc/gshadow":          "use [[customizations.group]]",
	"/etc/machine-id":       "remove it; each machine makes its own",
	"/usr/etc":              "write the file under /etc",
	nodeconfig.ConfigPath:   "use [node], [join] and [network]",
	nodeconfig.ImagePath:    "remove it",
	nodeconfig.ContainerDir: "use [[containers]]",
}

// The limits of Linux on a path and on each name in it.
const (
	maxPath = 4095
	maxName = 255
)

func directoryPath(text string) (string, error) { return nodePath(strings.TrimSuffix(text, "/")) }

func nodePath(text string) (string, error) {
	tooLong := len(text) > maxPath || slices.ContainsFunc(strings.Split(text, "/"), func(name string) bool { return len(name) > maxName })
	if !path.IsAbs(text) || path.Clean(text) != text || tooLong || strings.ContainsFunc(text, unicode.IsControl) {
		return "", problem.New(fmt.Sprintf("%.100q is not a clean, absolute path", text), "start it with '/', and leave out '..', '//' and a '/' at the end")
	}
	for managed, remedy := range managedPaths {
		if field.Within(text, managed) {
			return "", problem.New(managed+" is written by imgbuild", remedy)
		}
	}
	if text == enrol.FleetKeyPath || text == clusterspec.SeedPath {
		return "", problem.New(text+" is a secret, and a blueprint's files are kept in the cache", "remove it; --cluster puts it into the image")
	}
	if text == nodeconfig.BootstrapKubeconfigPath {
		return "", problem.New("a credential in the OS would stay in the cache and on every node", "deliver the file with --butane")
	}
	if strings.HasPrefix(text, "/etc/ssh/ssh_host_") && strings.HasSuffix(text, "_key") {
		return "", problem.New("a host key in the OS would be the same on every node", "remove it; each machine makes its own")
	}
	target := field.RealPath(text)
	if target != text && field.Within(target, "/usr") {
		return "", problem.New(text+" is behind a link", "write "+target)
	}
	for _, top := range []string{"/etc/", "/usr/", "/var/"} {
		if strings.HasPrefix(target, top) {
			return text, nil
		}
	}
	return "", problem.New(text+" is not a place that a blueprint can write",
		"choose a path under /etc, /usr, /var, /opt, /srv, /mnt, /home or /root")
}
