package upgrade

import (
	"context"
	"maps"
	"slices"

	"imgbuild/internal/api/release"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/upgrade/publish"
)

// Change is what differs between two OSes that some nodes move between.
type Change struct {
	From release.OS `json:"from"`
	To   release.OS `json:"to"`
	// Known is false if the repository lacks either list of packages.
	Known    bool            `json:"known"`
	Packages []PackageChange `json:"packages"`
}

// PackageChange has no From for a package that is added, and no To for one that is removed.
type PackageChange struct {
	Name string `json:"name"`
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
}

// ChangeOf returns what a move changes.
func (p Plan) ChangeOf(move Move) Change {
	if i := slices.IndexFunc(p.Changes, move.makes); i >= 0 {
		return p.Changes[i]
	}
	return Change{}
}

func (m Move) makes(c Change) bool {
	return c.From.Commit == m.From.Commit && c.To.Commit == m.To.Commit
}

func changesOf(ctx context.Context, repo release.Source, moves []Move) []Change {
	changes := []Change{}
	for _, move := range moves {
		if slices.ContainsFunc(changes, move.makes) {
			continue
		}
		change := Change{From: move.From, To: move.To, Packages: []PackageChange{}}
		// The commit is the node's word, and becomes a path.
		if release.IsDigest(move.From.Commit) {
			before, beforeErr := publish.Packages(ctx, repo, move.From.Commit)
			after, afterErr := publish.Packages(ctx, repo, move.To.Commit)
			change.Known = beforeErr == nil && afterErr == nil
			if change.Known {
				change.Packages = diffPackages(before, after)
			}
		}
		changes = append(changes, change)
	}
	return changes
}

func diffPackages(before, after []image.Package) []PackageChange {
	all := map[string]PackageChange{}
	for _, pkg := range before {
		all[pkg.Name] = PackageChange{Name: pkg.Name, From: pkg.Version}
	}
	for _, pkg := range after {
		all[pkg.Name] = PackageChange{Name: pkg.Name, From: all[pkg.Name].From, To: pkg.Version}
	}
	changes := []PackageChange{}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if change := all[name]; change.From != change.To {
			changes = append(changes, change)
		}
	}
	return changes
}
