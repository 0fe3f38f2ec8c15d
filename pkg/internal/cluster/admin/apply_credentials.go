package admin

import (
	"slices"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
)

// keepCredentials gives a Spec from a checkout without secrets/ the credentials that the cluster has.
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
	if s3, theirs := &next.Backups.S3, running.Backups.S3; s3.URL != "" && s3.AccessKey == "" {
		// The keys must not go to another server.
		if s3.AccessKey, s3.SecretKey = theirs.AccessKey, theirs.SecretKey; hostOf(s3.URL) != hostOf(theirs.URL) {
			missing = append(missing, s3.URL)
		}
	}
	if len(missing) > 0 {
		return problem.Errorf("neither this checkout nor the cluster has the credentials of %s", list(missing)).WithRemedy("apply once where secrets/ is")
	}
	return nil
}
