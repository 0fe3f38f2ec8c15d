package debian

import (
	"fmt"
	"path"
	"regexp"
	"slices"

	"imgbuild/internal/problem"
	"imgbuild/pkg/blueprint"
)

var unitInstance = regexp.MustCompile(`@.*\.`)

// checkReferences finds the units, accounts and time zone that a blueprint names and that
// neither the packages, the files at ownPaths nor the blueprint itself provide.
func checkReferences(bp *blueprint.Blueprint, have Contents, ownPaths []string) error {
	c := bp.Customizations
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

	var problems problem.List
	need := func(field, kind, name string, known []string, remedy string) {
		if name == "" || slices.Contains(known, name) {
			return
		}
		if near, ok := problem.Nearest(name, known); ok {
			remedy = fmt.Sprintf("write %q, or %s", near, remedy)
		}
		field = "customizations." + field
		file, line := bp.Where(field, name)
		problems.Add(problem.At(file, line, field, problem.New(fmt.Sprintf("the image has no %s %q", kind, name), remedy)))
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
