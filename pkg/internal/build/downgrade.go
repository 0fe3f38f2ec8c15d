package build

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build/debian"
	"imgbuild/pkg/internal/build/lock"
)

// refuseDowngrade fails if a package would go back, which is how a stale or partial mirror shows.
// A version that the blueprint asks for is exempt.
func (s *session) refuseDowngrade(ctx context.Context, before, after pinnedPackages) error {
	if s.options.AllowDowngrade {
		return nil
	}
	older, err := downgrades(ctx, before, after)
	if err != nil {
		return err
	}
	maps.DeleteFunc(older, func(name, _ string) bool {
		return slices.ContainsFunc(s.blueprint.Packages, func(pkg blueprint.Package) bool {
			return pkg.Name == name && pkg.Version != "" && pkg.Version != "*"
		})
	})
	if len(older) == 0 {
		return nil
	}
	const shown = 5
	list := slices.Sorted(maps.Values(older))
	if len(list) > shown {
		list = append(list[:shown], fmt.Sprintf("and %d more", len(list)-shown))
	}
	return problem.New("the mirror has older packages than were taken before, and these may lack security fixes ("+strings.Join(list, ", ")+")",
		"use a mirror that is up to date and has the security updates, or give --allow-downgrade to 'imgbuild lock --update'")
}

// downgrades describes each package that goes back, by its name.
func downgrades(ctx context.Context, before, after pinnedPackages) (map[string]string, error) {
	older := map[string]string{}
	debs := map[string]string{}
	for _, pkg := range before.Debian.All() {
		debs[pkg.Name] = pkg.Version
	}
	for _, pkg := range after.Debian.All() {
		was, known := debs[pkg.Name]
		if !known {
			continue
		}
		if back, err := debian.IsOlder(ctx, pkg.Version, was); err != nil {
			return nil, fmt.Errorf("cannot compare the versions of %s: %w", pkg.Name, err)
		} else if back {
			older[pkg.Name] = fmt.Sprintf("%s from %s to %s", pkg.Name, was, pkg.Version)
		}
	}
	for tree, pinned := range after.RPM.Trees {
		rpms := map[string]lock.RPMPackage{}
		for _, pkg := range slices.Concat(before.RPM.Trees[tree].Transactions...) {
			rpms[pkg.Name] = pkg
		}
		for _, pkg := range slices.Concat(pinned.Transactions...) {
			if was, known := rpms[pkg.Name]; known && pkg.Compare(was) < 0 {
				older[pkg.Name] = fmt.Sprintf("%s from %s-%s to %s-%s", pkg.Name, was.Version, was.Release, pkg.Version, pkg.Release)
			}
		}
	}
	return older, nil
}
