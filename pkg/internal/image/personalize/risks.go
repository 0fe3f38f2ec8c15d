package personalize

import (
	"slices"

	"github.com/coreos/ignition/v2/config/v3_5/types"

	"imgbuild/internal/api/enrol"
	"imgbuild/internal/osimage/proxyenv"
	"imgbuild/pkg/internal/image/ignition"
	"imgbuild/pkg/internal/input/field"
	"imgbuild/pkg/nodeconfig"
)

func (r *renderer) noteRisks(node nodeconfig.Config) {
	if node.Install.Wipe {
		r.note("a machine that boots this image loses all data on the disk that matches " + node.Install.To + ", with no question asked")
	}
	if hasFile(r.merged, nodeconfig.BootstrapKubeconfigPath) {
		r.note("this image holds a bootstrap credential: whoever has a copy can join the cluster")
	}
	if hasFile(r.merged, enrol.FleetKeyPath) {
		r.note("this image holds the cluster's fleet key: whoever has a copy can enrol machines as workers, " +
			"until the key is revoked with 'imgbuild cluster rotate-key --revoke-old'")
	}
	if r.target.Role != nodeconfig.ControlPlane {
		return
	}
	if node.Cluster == nil {
		if !r.target.ForAnyCluster {
			r.note("without --cluster this control plane founds no cluster: make one with 'imgbuild cluster init', " +
				"and give it to 'build' or 'personalize' with --cluster")
		}
		return
	}
	r.note("this image holds the CA keys of the cluster " + node.Cluster.Name + ": whoever has a copy is a cluster admin, so keep it secret")
	if r.runsLive() {
		r.note("this control plane runs live, and loses its cluster at power-off")
		if spec, found := seedOf(r.merged); found && len(spec.Inventory.ControlPlanes()) > 1 {
			r.note("a live control plane cannot be one of several: it will refuse to start; use raw or qcow2")
		}
	}
}

// HoldsSecret reports whether one of the user's configs holds a secret.
func (s *Site) HoldsSecret() bool {
	return slices.ContainsFunc(s.configs, (*ignition.Config).HoldsSecret)
}

// MayHoldSecret is Result.Secret for the config that an image has.
func MayHoldSecret(embedded []byte) (bool, error) {
	spec, err := ignition.Decode(embedded)
	if err != nil {
		return false, err
	}
	node, _, err := nodeConfigOf(spec)
	if err != nil {
		return false, err
	}
	return mayHoldSecret(spec, node)
}

// mayHoldSecret leaves out the node config, whose secrets are known.
func mayHoldSecret(spec types.Config, node nodeconfig.Config) (bool, error) {
	if node.Network.WiFiPassword != "" {
		return true, nil
	}
	if url := node.Join.URL; url != "" && field.MaskJoinURL(url) != url {
		return true, nil
	}
	if url := node.Proxy.URL; url != "" && field.MaskURL(url) != url {
		return true, nil
	}
	rest, err := ignition.Encode(withoutFile(withoutFile(spec, nodeconfig.ConfigPath), proxyenv.Path))
	if err != nil {
		return false, err
	}
	return ignition.MayHoldSecret(rest)
}
