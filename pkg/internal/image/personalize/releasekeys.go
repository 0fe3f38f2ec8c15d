package personalize

import (
	"crypto/ed25519"
	"slices"
	"strings"

	"imgbuild/internal/api/release"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
	"imgbuild/pkg/nodeconfig"
)

func (s *Site) loadReleaseKeys(path string) error {
	const flag = "--release-key"
	if strings.Contains(path, "-----BEGIN") {
		return problem.Problem{Field: flag, Cause: "this is a key, not the name of a file", Remedy: "name the .pub file"}
	}
	text, err := textfile.Read(path, maxKeyFile)
	if err != nil {
		return problem.At("", 0, flag, err)
	}
	keys, err := release.ParseKeys(text)
	if err != nil {
		return problem.At(path, 0, flag, err)
	}
	s.node.ReleaseKeys = append(s.node.ReleaseKeys, keys...)
	return nil
}

// releaseKeys returns those of the cluster and the flags. The image keeps its own only if there are
// none, and it stays in its cluster.
func (r *renderer) releaseKeys(old nodeconfig.Config) (keys []ed25519.PublicKey) {
	given := r.node.ReleaseKeys
	if r.cluster != nil {
		own, err := r.cluster.ReleaseKeys()
		r.problems.Add(err)
		given = slices.Concat(own, given)
		if len(old.Join.CAPins) > 0 && !slices.Equal(old.Join.CAPins, r.cluster.Join().CAPins) {
			old.ReleaseKeys = nil
		}
	}
	for _, key := range firstList(given, old.ReleaseKeys) {
		if !slices.ContainsFunc(keys, func(other ed25519.PublicKey) bool { return other.Equal(key) }) {
			keys = append(keys, key)
		}
	}
	return keys
}
