package admin

import (
	"slices"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
)

// keepCredentials gives a Spec from a checkout without secrets/ the registries' credentials that the cluster has.
func keepCredentials(next *clusterspec.Spec, running clusterspec.Spec) error {
	var missing []string
	for i, registry := range next.Registries {
		if !registry.LacksCredentials {
			continue
		}
		j := slices.IndexFunc(running.Registries, func(r clusterspec.Registry) bool { return r.Name == registry.Name && r.User != "" })
		if j < 0 {
			missing = append(missing, registry.Name)
			continue
		}
		registry.User, registry.Password, registry.LacksCredentials = running.Registries[j].User, running.Registries[j].Password, false
		next.Registries[i] = registry
	}
	if len(missing) > 0 {
		return problem.Errorf("neither this checkout nor the cluster has the credentials of %s", list(missing)).WithRemedy("apply once where secrets/ is")
	}
	return nil
}
