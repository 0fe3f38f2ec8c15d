// Package diff says what differs between two images. It compares what they really hold,
// and shows only the masked form.
package diff

import (
	"fmt"
	"maps"
	"slices"
)

// What became of a thing, from the first image to the second.
const (
	Added   = "added"
	Removed = "removed"
	Changed = "changed"
)

// Change is one difference.
type Change struct {
	// Part is one of parts.
	Part string `json:"part"`
	Name string `json:"name"`
	Kind string `json:"change"`
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
	// Hidden says that the difference lies in what is masked, so From and To look the same.
	Hidden bool `json:"hidden,omitempty"`
}

// parts are in the order in which they are told.
var parts = []string{"image", "packages", "programs", "containers", "units", "users", "groups", "paths", "node", "cluster", "ignition"}

// value is a thing as it is, and as it may be shown.
type value struct{ actual, shown string }

type values map[string]value

func (v values) add(name, text string) { v[name] = value{text, text} }

// Compare returns the changes from one image to another, in order.
func Compare(first, second string) ([]Change, error) {
	from, err := summarise(first)
	if err != nil {
		return nil, err
	}
	to, err := summarise(second)
	if err != nil {
		return nil, err
	}
	changes := []Change{}
	for _, part := range parts {
		changes = append(changes, compare(part, from[part], to[part])...)
	}
	return changes, nil
}

func compare(part string, from, to values) (changes []Change) {
	names := slices.AppendSeq(slices.Collect(maps.Keys(from)), maps.Keys(to))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		before, was := from[name]
		after, is := to[name]
		change := Change{Part: part, Name: name, From: before.shown, To: after.shown}
		switch {
		case !was:
			change.Kind = Added
		case !is:
			change.Kind = Removed
		case before.actual != after.actual:
			change.Kind, change.Hidden = Changed, before.shown == after.shown
		default:
			continue
		}
		changes = append(changes, change)
	}
	return changes
}

// Values is the part of a line that follows the name.
func (c Change) Values() string {
	switch {
	case c.Hidden:
		return c.To + ", which differs in what is hidden"
	case c.Kind == Changed:
		return fmt.Sprintf("%s -> %s", c.From, c.To)
	}
	return c.From + c.To
}
