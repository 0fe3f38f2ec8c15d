package rpmostree

import (
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // The host may have no zones.

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/input/field"
)

// Check refuses, by name, the keys of a blueprint that this base cannot honour in these formats.
func Check(bp *blueprint.Blueprint, formats []string) error {
	var problems problem.List
	refuse := func(field, value, cause, remedy string) {
		file, line := bp.Where(field, value)
		problems.Add(problem.Problem{File: file, Line: line, Field: field, Cause: cause, Remedy: remedy})
	}
	for _, format := range formats {
		if !slices.Contains(Formats, format) {
			problems.Add(problem.Problem{Field: "--format", Cause: bp.Distro + " cannot give the format " + format,
				Remedy: "use " + strings.Join(Formats, ", ") + ", or the base debian-13"})
		}
	}
	custom := bp.Customizations
	if custom.Kernel.Append != "" && slices.Equal(formats, []string{"ostree"}) {
		refuse("customizations.kernel.append", "", "an rpm-ostree commit holds no kernel arguments", "remove it, or build a disk or an ISO too")
	}
	if _, err := time.LoadLocation(custom.Timezone.Timezone); err != nil {
		refuse("customizations.timezone.timezone", "", "there is no time zone "+custom.Timezone.Timezone, "pick one that 'timedatectl list-timezones' shows")
	}
	if custom.Firewall != nil && slices.Contains(slices.Concat(custom.Services.Disabled, custom.Services.Masked), "firewalld.service") {
		refuse("customizations.firewall", "", "firewalld would apply this, and the blueprint turns that off", "remove one of the two")
	}
	for _, unit := range custom.Services.Enabled {
		if strings.HasPrefix(unit, "greenboot-") || strings.HasPrefix(unit, "redboot-") {
			refuse("customizations.services.enabled", unit, "greenboot would clear the boot counter by which a node goes back from a bad release",
				"remove "+unit+": the node checks each release itself")
		}
	}
	owned := func(key, name string, user, group blueprint.Owner) {
		if field.Within(field.RealPath(name), "/usr") && (!user.IsRoot() || !group.IsRoot()) {
			refuse(key, name, "on this base all in /usr is root's, as accounts are made at first boot", "remove user and group, or move "+name+" to /etc or /var")
		}
	}
	for _, file := range custom.Files {
		owned("customizations.files", file.Path, file.User, file.Group)
	}
	for _, dir := range custom.Directories {
		owned("customizations.directories", dir.Path, dir.User, dir.Group)
	}
	return problems.Err()
}
