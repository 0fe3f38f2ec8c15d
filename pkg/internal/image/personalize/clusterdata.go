package personalize

import (
	"crypto/ed25519"
	"slices"

	"github.com/coreos/ignition/v2/config/v3_5/types"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/enrol"
	"imgbuild/pkg/internal/image/ignition"
)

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
	// Size is the size of the encoded form, in bytes.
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
