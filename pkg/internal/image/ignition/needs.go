package ignition

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_5/types"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/input/field"
)

// Need is a name that a config counts on, and the place that names it.
type Need struct {
	Name string
	// Place has no cause and no remedy yet.
	Place problem.Problem
}

// Needs are the units that configs enable without contents, the users and groups that they
// refer to, the paths that they write, and all the units that they name.
type Needs struct{ Units, Users, Groups, Paths, Named []Need }

// Add adds the needs of a config.
func (n *Needs) Add(c *Config) {
	add := func(list *[]Need, name string, at location) {
		if name != "" {
			*list = append(*list, Need{name, c.problemAt(at, "", "")})
		}
	}
	for _, unit := range c.spec.Systemd.Units {
		at := location{"systemd", "units", named(unit.Name), "name"}
		add(&n.Named, unit.Name, at)
		if Value(unit.Enabled) && Value(unit.Contents) == "" {
			add(&n.Units, unit.Name, at)
		}
	}
	for at, node := range nodes(c.spec) {
		add(&n.Paths, node.Path, at.with("path"))
		add(&n.Users, Value(node.User.Name), at.with("user", "name"))
		add(&n.Groups, Value(node.Group.Name), at.with("group", "name"))
	}
	for i, user := range c.spec.Passwd.Users {
		at := location{"passwd", "users", i}
		add(&n.Groups, Value(user.PrimaryGroup), at.with("primaryGroup"))
		for g, group := range user.Groups {
			add(&n.Groups, string(group), at.with("groups", g))
		}
	}
	for _, child := range c.children {
		n.Add(child)
	}
}

// unitDirs are the writable places that systemd loads units from.
var unitDirs = []string{"/etc/systemd/system", "/var/usrlocal/lib/systemd/system"}

// Check reports the needs that neither the OS, with its units, users and groups, nor the
// merged config meets. A remote config may meet any need, so with one nothing is reported.
func (n Needs) Check(merged types.Config, units, users, groups []string) error {
	if len(merged.Ignition.Config.Merge) > 0 {
		return nil
	}
	units, users, groups = slices.Clone(units), slices.Clone(users), slices.Clone(groups)
	enabled := map[string]bool{}
	for _, unit := range merged.Systemd.Units {
		enabled[unit.Name] = Value(unit.Enabled)
		if Value(unit.Contents) != "" {
			units = append(units, unit.Name)
		}
	}
	for _, node := range nodes(merged) {
		if slices.Contains(unitDirs, path.Dir(field.RealPath(node.Path))) {
			units = append(units, path.Base(node.Path))
		}
	}
	for _, group := range merged.Passwd.Groups {
		groups = withAccount(groups, group.Name, group.ShouldExist)
	}
	for _, user := range merged.Passwd.Users {
		// useradd makes a group of the same name, unless it is told another.
		if !slices.Contains(users, user.Name) && !Value(user.NoUserGroup) && Value(user.PrimaryGroup) == "" {
			groups = withAccount(groups, user.Name, user.ShouldExist)
		}
		users = withAccount(users, user.Name, user.ShouldExist)
	}

	var problems problem.List
	for _, need := range n.Units {
		if enabled[need.Name] && !slices.Contains(units, template(need.Name)) {
			problems.Add(need.check("unit", units, "give it contents, or add its package to the blueprint"))
		}
	}
	for _, need := range n.Users {
		problems.Add(need.check("user", users, "make it with [[customizations.user]] or under passwd.users"))
	}
	for _, need := range n.Groups {
		// useradd takes a group's number too.
		if strings.Trim(need.Name, "0123456789") != "" {
			problems.Add(need.check("group", groups, "make it with [[customizations.group]] or under passwd.groups"))
		}
	}
	return problems.Err()
}

func withAccount(names []string, name string, shouldExist *bool) []string {
	if shouldExist != nil && !*shouldExist {
		return slices.DeleteFunc(names, func(other string) bool { return other == name })
	}
	return append(names, name)
}

// template returns getty@.service for getty@tty1.service, and any other name as it is.
func template(unit string) string {
	if prefix, _, instance := strings.Cut(unit, "@"); instance {
		return prefix + "@" + path.Ext(unit)
	}
	return unit
}

func (n Need) check(kind string, have []string, remedy string) error {
	if slices.Contains(have, n.Name) {
		return nil
	}
	if nearest, ok := problem.Nearest(n.Name, have); ok {
		remedy = "did you mean " + nearest + "? If not, " + remedy
	}
	n.Place.Cause, n.Place.Remedy = fmt.Sprintf("the image has no %s %s", kind, n.Name), remedy
	return n.Place
}

// CheckPaths reports what Ignition would refuse to write over the OS's own entries. On a
// node that would fail every boot.
func (n Needs) CheckPaths(merged types.Config, have map[string]field.Entry) error {
	collides := map[string]bool{}
	check := func(node types.Node, fits func(field.Entry) bool) {
		entry, exists := have[field.RealPath(node.Path)]
		collides[node.Path] = exists && !Value(node.Overwrite) && !fits(entry)
	}
	for _, file := range merged.Storage.Files {
		check(file.Node, func(entry field.Entry) bool { return entry == field.Entry{} && file.Contents.Source == nil })
	}
	for _, dir := range merged.Storage.Directories {
		check(dir.Node, func(entry field.Entry) bool { return entry.Directory })
	}
	for _, link := range merged.Storage.Links {
		check(link.Node, func(entry field.Entry) bool { return entry.Link == Value(link.Target) })
	}
	var problems problem.List
	for _, need := range n.Paths {
		if collides[need.Name] {
			need.Place.Cause, need.Place.Remedy = "the image has "+need.Name+" already", "set overwrite to true to replace it"
			problems.Add(need.Place)
		}
	}
	return problems.Err()
}
