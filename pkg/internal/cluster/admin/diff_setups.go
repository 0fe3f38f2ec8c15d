package admin

import (
	"cmp"
	"maps"

	"imgbuild/internal/api/clusterspec"
)

// firstSetups is the change that stores those columns in a cluster of an earlier release. It undoes nothing.
const firstSetups = "machine setup columns"

// setups notes edits to the columns that go into a machine's config.
func (c *changes) setups(old, next clusterspec.Spec) {
	if old.Setups == nil && len(old.Inventory) > 0 {
		if len(next.Setups) > 0 {
			c.add(Add, firstSetups, "the cluster had no copy to compare them with, and they change no installed machine")
		}
		return
	}
	listed := rowsByName(next.Inventory)
	for _, name := range unionOfKeys(old.Setups, next.Setups) {
		if _, kept := listed[name]; !kept && next.Setups[name] == nil {
			continue // The removal of the row says it.
		}
		was, is := old.Setups[name], next.Setups[name]
		keyed(c, "row "+name+", column ", was, is, func(before, after string) string {
			return cmp.Or(before, "empty") + " -> " + cmp.Or(after, "empty")
		})
	}
}

// outdatedSetups names the joined machines whose setup columns change.
func (e edit) outdatedSetups() []string {
	if e.old.Setups == nil {
		return nil
	}
	var names []string
	for _, name := range e.listing.names() {
		row := e.listing.rowOf(e.next.Inventory, e.listing.machines[name])
		if row.Name != "" && !maps.Equal(e.old.Setups[row.Name], e.next.Setups[row.Name]) {
			names = append(names, name)
		}
	}
	return names
}
