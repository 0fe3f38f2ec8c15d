package personalize

import (
	"crypto/ed25519"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_5/types"

	"imgbuild/internal/api/clusterkeys"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/enrol"
	"imgbuild/internal/api/release"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/image/ignition"
	"imgbuild/pkg/nodeconfig"
)

const noFleetKey = "so these workers wait for 'imgbuild nodes approve' unless they are given a token"

// withoutStale takes out of the embedded config what belongs to a cluster that the image has left.
func (r *renderer) withoutStale(embedded types.Config, old, node nodeconfig.Config) types.Config {
	if len(old.Join.CAPins) == 0 || node.Join.Continues(old.Join) {
		return embedded
	}
	if hasFile(embedded, nodeconfig.BootstrapKubeconfigPath) {
		r.note("the image's bootstrap credential is for its old cluster, and is left out")
	}
	if hasFile(embedded, enrol.FleetKeyPath) {
		r.note("the fleet key of the image's old cluster is left out")
	}
	for _, path := range []string{nodeconfig.BootstrapKubeconfigPath, enrol.FleetKeyPath, clusterspec.SeedPath, clusterstate.RevocationsSeedPath} {
		embedded = withoutFile(embedded, path)
	}
	return embedded
}

// otherFilesSize is the room that a control plane's config needs beside its Spec, for keys and the like.
const otherFilesSize = 24 << 10

// layerControlPlane adds the cluster's keys and what it starts from. These files always have
// the same paths, so those of a new cluster replace all of the old one's.
func (r *renderer) layerControlPlane() {
	for _, path := range clusterkeys.OptionalPaths {
		r.merged = withoutFile(r.merged, path)
	}
	files, err := r.cluster.ControlPlaneFiles()
	r.problems.Add(err)
	for _, file := range files {
		r.layerFile(file.Path, file.Data, int(file.Mode.Perm()))
	}
	r.layerAPIPort()
	revocations, err := r.cluster.Revocations()
	r.problems.Add(err)
	r.layerFile(clusterstate.RevocationsSeedPath, []byte(clusterstate.Encode(revocations)), 0o600)

	spec, notices, err := r.cluster.Compile()
	for _, notice := range notices {
		r.note(notice.Error())
	}
	if err != nil {
		r.problems.Add(err)
		return
	}
	seed, err := spec.Encode()
	if room := image.Room(r.target.Format) - otherFilesSize; err == nil && len(seed) > room {
		r.note(fmt.Sprintf("the manifests and charts take %d KiB compressed, and this image has room for %d KiB, so it has none of them: "+
			"run 'imgbuild cluster apply' once the control plane runs", len(seed)>>10, room>>10))
		spec.Manifests = nil
		seed, err = spec.Encode()
	}
	r.problems.Add(err)
	r.layerFile(clusterspec.SeedPath, seed, 0o600)
}

// apiRulePath is read only by a blueprint's firewall.
const apiRulePath = "/etc/nftables.d/imgbuild-api.nft"

// layerAPIPort opens the endpoint's port in the firewall, which was built knowing only the usual one.
func (r *renderer) layerAPIPort() {
	r.merged = withoutFile(r.merged, apiRulePath)
	if _, port, _ := net.SplitHostPort(r.cluster.NodeConfig().Endpoint); port != "6443" && r.base == ignition.RPM {
		r.layerFile("/etc/firewalld/services/imgbuild-endpoint.xml", []byte(`<service><port protocol="tcp" port="`+port+`"/></service>`+"\n"), 0o644)
	} else if port != "6443" {
		r.layerFile(apiRulePath, []byte("add rule inet imgbuild input tcp dport "+port+" accept\n"), 0o644)
	}
}

// layerFleetKey adds the directory's fleet key. A checkout without one leaves the image the
// key that it has for this cluster. No revoked key goes in or stays.
func (r *renderer) layerFleetKey() {
	revocations, err := r.cluster.Revocations()
	r.problems.Add(err)
	key, err := r.cluster.FleetKey()
	r.problems.Add(err)
	if key == nil {
		key = fleetKeyOf(r.merged)
	}
	r.merged = withoutFile(r.merged, enrol.FleetKeyPath)
	switch {
	case key == nil:
		r.note(r.cluster.Dir() + " has no secrets/fleet.key, " + noFleetKey +
			": copy secrets/ from where the cluster was made, or make a key there with 'imgbuild cluster rotate-key'")
	case revocations.Holds(clusterstate.Subject{FleetKey: fleetKeyID(key)}):
		r.note("the fleet key " + fleetKeyID(key) + " is revoked and is left out, " + noFleetKey +
			": copy the current secrets/fleet.key, or make a new one with 'imgbuild cluster rotate-key'")
	default:
		r.layerFile(enrol.FleetKeyPath, enrol.EncodeKey(key), 0o600)
	}
}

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

// releaseKeys returns the release keys of the cluster and the flags. The image keeps its own only if there are
// none, and it stays in its cluster.
func (r *renderer) releaseKeys(old nodeconfig.Config) (keys []ed25519.PublicKey) {
	given := r.node.ReleaseKeys
	if r.cluster != nil {
		own, err := r.cluster.ReleaseKeys()
		r.problems.Add(err)
		given = slices.Concat(own, given)
		if len(old.Join.CAPins) > 0 && !r.cluster.Join().Continues(old.Join) {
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
