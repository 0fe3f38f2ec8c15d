package blueprint

import (
	"cmp"
	"slices"
)

// merge lays the user's blueprint over a role's. A role's blueprint sets only the keys
// that are named here, which a test holds it to; all others are the user's alone.
func merge(role, user *Blueprint) *Blueprint {
	merged := *user
	merged.origins = slices.Concat(user.origins, role.origins)
	merged.Name = cmp.Or(user.Name, role.Name)
	merged.Description = cmp.Or(user.Description, role.Description)
	merged.Version = cmp.Or(user.Version, role.Version)
	merged.Distro = cmp.Or(user.Distro, role.Distro)
	merged.Kubernetes.Version = cmp.Or(user.Kubernetes.Version, role.Kubernetes.Version)
	var implied []Package
	if user.Network.WiFiSSID != "" {
		implied = []Package{{Name: SupplicantPackage}, {Name: "wireless-regdb"}}
	}
	merged.Packages = overlay(slices.Concat(role.Packages, implied, user.Packages), func(p Package) string { return p.Name })

	services := &merged.Customizations.Services
	enabled := overlay(slices.Concat(role.Customizations.Services.Enabled, services.Enabled), func(unit string) string { return unit })
	services.Enabled = slices.DeleteFunc(enabled, func(unit string) bool {
		return slices.Contains(services.Disabled, unit) || slices.Contains(services.Masked, unit)
	})
	return &merged
}

// overlay keeps one item for each key: the last, in the place of the first.
func overlay[T any](items []T, key func(T) string) []T {
	var kept []T
	index := map[string]int{}
	for _, item := range items {
		if i, seen := index[key(item)]; seen {
			kept[i] = item
			continue
		}
		index[key(item)] = len(kept)
		kept = append(kept, item)
	}
	return kept
}
