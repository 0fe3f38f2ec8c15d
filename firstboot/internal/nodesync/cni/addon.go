package cni

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"imgbuild/internal/text/problem"
)

// OtherConfig returns the name of the first CNI config that is an add-on's, or "".
func (n *Network) OtherConfig() string {
	entries, _ := os.ReadDir(filepath.Join(n.root, filepath.Dir(BridgePath))) // Without the folder there is none.
	ours := []string{filepath.Base(BridgePath), filepath.Base(loopbackPath)}
	for _, entry := range entries {
		isConfig := slices.Contains([]string{".conf", ".conflist", ".json"}, filepath.Ext(entry.Name()))
		if isConfig && !entry.IsDir() && !slices.Contains(ours, entry.Name()) {
			return entry.Name()
		}
	}
	return ""
}

// Conflict reports an add-on whose config containerd prefers to the bridge's. Multus passes pods on to the bridge.
func (n *Network) Conflict() error {
	other := n.OtherConfig()
	if other == "" || other > filepath.Base(BridgePath) || strings.Contains(other, "multus") {
		return nil
	}
	return problem.Errorf("new pods use an add-on's /etc/cni/net.d/%s beside the built-in network", other).
		WithRemedy("set network.plugin = \"none\" in cluster.toml, or uninstall the add-on and delete that file")
}
