package ignition

import (
	"fmt"
	"iter"
	"path"
	"slices"
	"strings"

	butanebase "github.com/coreos/butane/base/util"
	"github.com/coreos/ignition/v2/config/v3_5/types"

	"imgbuild/pkg/internal/input/field"
	"imgbuild/pkg/nodeconfig"
)

// checkSupport refuses what is valid Ignition but would fail on a node, or break it.
func (c *Config) checkSupport() {
	c.checkDisks()
	c.checkFilesystems()
	c.checkLUKS()
	c.checkUsers()
	if c.base == RPM {
		c.problems.Add(c.checkNoLUKS("use debian-13 with --sealed"))
		c.problems.Add(c.checkFixedBoot("this base", "name another disk"))
	}
	for at, node := range nodes(c.spec) {
		c.checkPath(at.with("path"), node.Path)
	}
	for i, file := range c.spec.Storage.Files {
		c.checkMode(location{"storage", "files", i, "mode"}, Value(file.Mode), false)
	}
	for i, directory := range c.spec.Storage.Directories {
		c.checkMode(location{"storage", "directories", i, "mode"}, Value(directory.Mode), true)
	}
	for _, unit := range c.spec.Systemd.Units {
		if Value(unit.Enabled) {
			c.report(location{"systemd", "units", named(unit.Name), "enabled"}, field.EnabledUnit(unit.Name))
		}
	}
	for at, argument := range kernelArguments(c.spec) {
		c.report(at, field.KernelArgument(argument))
	}
}

// nodes yields the files, directories and links.
func nodes(spec types.Config) iter.Seq2[location, types.Node] {
	return func(yield func(location, types.Node) bool) {
		for i, file := range spec.Storage.Files {
			if !yield(location{"storage", "files", i}, file.Node) {
				return
			}
		}
		for i, directory := range spec.Storage.Directories {
			if !yield(location{"storage", "directories", i}, directory.Node) {
				return
			}
		}
		for i, link := range spec.Storage.Links {
			if !yield(location{"storage", "links", i}, link.Node) {
				return
			}
		}
	}
}

func kernelArguments(spec types.Config) iter.Seq2[location, string] {
	return func(yield func(location, string) bool) {
		for i, argument := range spec.KernelArguments.ShouldExist {
			if !yield(location{"kernelArguments", "shouldExist", i}, string(argument)) {
				return
			}
		}
		for i, argument := range spec.KernelArguments.ShouldNotExist {
			if !yield(location{"kernelArguments", "shouldNotExist", i}, string(argument)) {
				return
			}
		}
	}
}

func (c *Config) checkPath(at location, name string) {
	switch target := field.RealPath(path.Clean(name)); {
	case !path.IsAbs(name): // the library has reported it
	case field.Within(target, "/usr"):
		c.fail(at, name+" is in /usr, which is read-only", "write it under /usr/local or /etc, or put it in the blueprint's [[customizations.files]]")
	case target == nodeconfig.ConfigPath:
		c.fail(at, name+" is written by imgbuild", "use --label, --name, --join-url, --address and --cluster")
	case isIdentity(target):
		c.note(at, "every machine that boots this image will have the same "+name, "use the image for one machine only, and name it with --name")
	case !field.Within(target, "/etc") && !field.Within(target, "/var") && !c.onOwnFilesystem(target):
		c.fail(at, name+" is outside /etc and /var, the only places that a node keeps", "move it to one of them, or to /opt or /srv, which are in /var")
	}
}

// onOwnFilesystem tells whether the config mounts a file system at a path or above it.
func (c *Config) onOwnFilesystem(name string) bool {
	return slices.ContainsFunc(c.spec.Storage.Filesystems, func(filesystem types.Filesystem) bool {
		return Value(filesystem.Path) != "" && field.Within(name, Value(filesystem.Path))
	})
}

func (c *Config) checkMode(at location, mode int, directory bool) {
	switch decimal := butanebase.CheckForDecimalMode(mode, directory) != nil; {
	case decimal && c.kind == KindButane:
		c.fail(at, fmt.Sprintf("%d is a decimal number, which gives the mode %04[1]o", mode), fmt.Sprintf("write 0%d", mode))
	case decimal:
		c.fail(at, fmt.Sprintf("%d is a decimal number, which gives the mode %04[1]o", mode), "convert the mode to decimal: 0644 is 420, and 0755 is 493")
	case mode > 0o777 && mode <= 0o7777:
		c.fail(at, fmt.Sprintf("the mode is %04o in octal, and Ignition applies setuid, setgid and sticky bits only from spec 3.6", mode),
			"use a mode up to 0777, or set the bits with a line in /etc/tmpfiles.d")
	}
}

func (c *Config) checkUsers() {
	for i, user := range c.spec.Passwd.Users {
		at := location{"passwd", "users", i}
		_, err := field.AccountName(user.Name)
		c.report(at.with("name"), err)
		for k, key := range user.SSHAuthorizedKeys {
			_, err := field.SSHKeys(string(key))
			c.report(at.with("sshAuthorizedKeys", k), err)
		}
		if hash := Value(user.PasswordHash); hash != "" && (strings.IndexAny(hash, "$!*") != 0 || strings.ContainsAny(hash, ": \n")) {
			c.fail(at.with("passwordHash"), "this is not a password hash", "give the output of 'mkpasswd' or 'openssl passwd -6', on one line")
		}
		if user.Name == "core" && user.ShouldExist == nil && !slices.Contains(user.Groups, "sudo") {
			c.note(at.with("name"), "unlike CoreOS, the image has no user core, so this makes a plain user who cannot use sudo",
				"give it a file in /etc/sudoers.d, or give the key to root")
		}
	}
	for i, group := range c.spec.Passwd.Groups {
		_, err := field.AccountName(group.Name)
		c.report(location{"passwd", "groups", i, "name"}, err)
	}
}

// Value returns what an optional field holds, or else its zero value.
func Value[T any](optional *T) T {
	if optional == nil {
		var zero T
		return zero
	}
	return *optional
}
