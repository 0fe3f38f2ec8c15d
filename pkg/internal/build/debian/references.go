package debian

import (
	"fmt"
	"path"
	"regexp"
	"slices"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/input/field"
)

var programDirs = []string{"/bin", "/sbin", "/usr/bin", "/usr/sbin"}

var unitInstance = regexp.MustCompile(`@.*\.`)

// checkReferences finds the units, accounts and time zone that a blueprint names and that
// neither the packages, the files at ownPaths nor the blueprint itself provide.
func checkReferences(bp *blueprint.Blueprint, have Contents, ownPaths []string) error {
	c := bp.Customizations
	var problems problem.List
	problems.Add(checkClashes(bp, have))
	for _, file := range c.Files {
		ownPaths = append(ownPaths, file.Path)
	}
	for _, own := range ownPaths {
		if slices.Contains(unitDirs, path.Dir(own)) {
			have.Units = append(have.Units, path.Base(own))
		}
	}
	for _, group := range c.Groups {
		have.Groups = append(have.Groups, group.Name)
	}
	for _, user := range c.Users {
		if !slices.Contains(have.Users, user.Name) && user.GID == nil {
			have.Groups = append(have.Groups, user.Name)
		}
		have.Users = append(have.Users, user.Name)
	}

	need := func(field, kind, name string, known []string, remedy string) {
		if name == "" || slices.Contains(known, name) {
			return
		}
		if near, ok := problem.Nearest(name, known); ok {
			remedy = fmt.Sprintf("write %q, or %s", near, remedy)
		}
		problems.Add(problemAt(bp, field, name, fmt.Sprintf("the image has no %s %q", kind, name), remedy))
	}
	needOwners := func(table string, user, group blueprint.Owner) {
		if _, numeric := user.ID(); !numeric {
			need(table+".user", "user", string(user), have.Users, "add it as a customizations.user")
		}
		if _, numeric := group.ID(); !numeric {
			need(table+".group", "group", string(group), have.Groups, "add it as a customizations.group")
		}
	}
	for list, units := range map[string][]string{"enabled": c.Services.Enabled, "disabled": c.Services.Disabled, "masked": c.Services.Masked} {
		for _, unit := range units {
			if !slices.Contains(have.Units, unitInstance.ReplaceAllString(unit, "@.")) {
				need("services."+list, "unit", unit, have.Units, "add the package or the file that holds it")
			}
		}
	}
	for _, user := range c.Users {
		ownShell := slices.Contains(ownPaths, user.Shell) || !slices.Contains(programDirs, path.Dir(user.Shell))
		if !ownShell && !slices.Contains(have.Programs, path.Base(user.Shell)) {
			problems.Add(problemAt(bp, "user.shell", user.Shell, "the image has no "+user.Shell, "add its package"))
		}
		for _, group := range user.Groups {
			need("user.groups", "group", group, have.Groups, "add it as a customizations.group")
		}
	}
	for _, file := range c.Files {
		needOwners("files", file.User, file.Group)
	}
	for _, dir := range c.Directories {
		needOwners("directories", dir.User, dir.Group)
	}
	need("timezone.timezone", "time zone", c.Timezone.Timezone, have.Timezones, "pick one that 'timedatectl list-timezones' shows")
	return problems.Err()
}

// checkClashes finds the accounts and files of a blueprint whose place is taken.
func checkClashes(bp *blueprint.Blueprint, have Contents) error {
	var problems problem.List
	checkID := func(field, name string, id *int, taken map[int]string) {
		if id != nil && taken[*id] != "" && taken[*id] != name {
			problems.Add(problemAt(bp, field, fmt.Sprint(*id), fmt.Sprintf("%d belongs to %q", *id, taken[*id]), "take a free ID from 1000 up"))
		}
	}
	for _, group := range bp.Customizations.Groups {
		checkID("group.gid", group.Name, group.GID, have.GroupIDs)
	}
	for _, user := range bp.Customizations.Users {
		checkID("user.uid", user.Name, user.UID, have.UserIDs)
		if user.Name != "root" && slices.Contains(have.Users, user.Name) && user.Shell == "" && user.Password+user.Key != "" {
			problems.Add(problemAt(bp, "user.name", user.Name, fmt.Sprintf("%q is a system account, which cannot log in", user.Name),
				"choose another name, or set its shell and home"))
		}
	}
	for _, file := range bp.Customizations.Files {
		if have.Paths[field.RealPath(file.Path)].Directory {
			problems.Add(problemAt(bp, "files.path", file.Path, file.Path+" is a directory in the image", "name a file in it"))
		}
	}
	return problems.Err()
}

// problemAt places a problem at the value of a key under customizations.
func problemAt(bp *blueprint.Blueprint, field, value, cause, remedy string) error {
	field = "customizations." + field
	file, line := bp.Where(field, value)
	return problem.Problem{File: file, Line: line, Field: field, Cause: cause, Remedy: remedy}
}
