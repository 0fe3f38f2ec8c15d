package ignition

import (
	"github.com/coreos/ignition/v2/config/v3_5/types"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/input/field"
)

// CheckPaths reports what Ignition would refuse to write over the OS's own entries. On a
// node that would fail every boot.
func (n Needs) CheckPaths(merged types.Config, have map[string]field.Entry) error {
	collides := map[string]bool{}
	check := func(node types.Node, fits func(field.Entry) bool) {
		entry, exists := have[field.RealPath(node.Path)]
		collides[node.Path] = exists && !value(node.Overwrite) && !fits(entry)
	}
	for _, file := range merged.Storage.Files {
		check(file.Node, func(entry field.Entry) bool { return entry == field.Entry{} && file.Contents.Source == nil })
	}
	for _, dir := range merged.Storage.Directories {
		check(dir.Node, func(entry field.Entry) bool { return entry.Directory })
	}
	for _, link := range merged.Storage.Links {
		check(link.Node, func(entry field.Entry) bool { return entry.Link == value(link.Target) })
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
