package lock

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

// Changes describes each pin that differs between two locks, as in "jq 1.7 -> 1.8" or "jq 1.7 -> none".
func Changes(before, after Lock) (changes []string) {
	old, updated := before.versions(), after.versions()
	names := maps.Clone(old)
	maps.Copy(names, updated)
	for _, name := range slices.Sorted(maps.Keys(names)) {
		if old[name] != updated[name] {
			changes = append(changes, fmt.Sprintf("%s %s -> %s", name, cmp.Or(old[name], "none"), cmp.Or(updated[name], "none")))
		}
	}
	return changes
}

// Names returns the names of all that the lock pins.
func (l Lock) Names() []string { return slices.Sorted(maps.Keys(l.versions())) }

func (l Lock) versions() map[string]string {
	versions := map[string]string{"kubernetes": l.Kubernetes.Version}
	for _, pkg := range l.Debian.All() {
		versions[pkg.Name] = pkg.Version
	}
	for _, pkg := range l.Debian.CrossTools {
		versions[pkg.Name] = cmp.Or(versions[pkg.Name], pkg.Version)
	}
	for _, tree := range slices.Sorted(maps.Keys(l.RPM.Trees)) {
		for _, pkg := range slices.Concat(l.RPM.Trees[tree].Transactions...) {
			versions[pkg.Name+"."+pkg.Arch] = pkg.Version + "-" + pkg.Release
		}
	}
	for _, image := range l.Containers {
		versions[image.Name] = fmt.Sprintf("%.19s", image.Digest)
	}
	return versions
}
