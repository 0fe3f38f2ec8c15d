package site

import (
	"crypto/ed25519"
	"net"
	"slices"

	"github.com/coreos/ignition/v2/config/v3_5/types"

	"imgbuild/internal/clusterspec"
	"imgbuild/internal/clusterstate"
	"imgbuild/internal/enrol"
	"imgbuild/pkg/internal/ignition"
	"imgbuild/pkg/nodeconfig"
)

const noFleetKey = "so these workers wait for 'imgbuild nodes approve' unless they are given a token"

// withoutStale takes out of the embedded config what belongs to a cluster that the image has left.
func (r *renderer) withoutStale(embedded types.Config, old, node nodeconfig.Config) types.Config {
	if len(old.Join.CAPins) == 0 || slices.ContainsFunc(old.Join.CAPins, func(pin string) bool { return slices.Contains(node.Join.CAPins, pin) }) {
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

// layerControlPlane adds the cluster's keys and what it starts from. These files always have
// the same paths, so those of a new cluster replace all of the old one's.
func (r *renderer) layerControlPlane() {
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

// ClusterData says what --cluster has put into an image, without giving it away.
type ClusterData struct {
	// FleetKeyID names a worker's fleet key.
	FleetKeyID string `json:"fleetKeyID,omitempty"`
	// Seed is a control plane's copy of the cluster directory.
	Seed *Seed `json:"seed,omitempty"`
}

// Seed sums up a clusterspec.Spec. It has no digest, from which a short secret could be found.
type Seed struct {
	Machines      int `json:"machines"`
	ControlPlanes int `json:"controlPlanes"`
	Manifests     int `json:"manifests"`
	Pools         int `json:"pools"`
	// Size is that of the encoded form, in bytes.
	Size int `json:"size"`
}

// ClusterDataOf looks into an image's Ignition config.
func ClusterDataOf(embedded []byte) (ClusterData, error) {
	config, err := ignition.Decode(embedded)
	if err != nil {
		return ClusterData{}, err
	}
	var data ClusterData
	if key := fleetKeyOf(config); key != nil {
		data.FleetKeyID = fleetKeyID(key)
	}
	if spec, found := seedOf(config); found {
		data.Seed = &Seed{
			Machines: len(spec.Inventory), ControlPlanes: len(spec.Inventory.ControlPlanes()),
			Manifests: len(spec.Manifests), Pools: len(spec.Pools), Size: len(contentsOf(config, clusterspec.SeedPath)),
		}
	}
	return data, nil
}

func fleetKeyID(key ed25519.PrivateKey) string { return enrol.KeyID(key.Public().(ed25519.PublicKey)) }

func fleetKeyOf(config types.Config) ed25519.PrivateKey {
	key, _ := enrol.ParseKey(contentsOf(config, enrol.FleetKeyPath)) // nil, if there is none
	return key
}

func seedOf(config types.Config) (clusterspec.Spec, bool) {
	spec, err := clusterspec.Decode(contentsOf(config, clusterspec.SeedPath))
	return spec, err == nil
}

// contentsOf returns nil for a file that the config lacks or fetches from elsewhere.
func contentsOf(config types.Config, path string) []byte {
	i := slices.IndexFunc(config.Storage.Files, func(file types.File) bool { return file.Path == path })
	if i < 0 {
		return nil
	}
	data, _ := ignition.Contents(config.Storage.Files[i].Contents)
	return data
}
