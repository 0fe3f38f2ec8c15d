package cluster

import "imgbuild/internal/clusterspec"

// Spec compiles the whole directory.
func (c *Cluster) Spec() (clusterspec.Spec, error) {
	keys, err := c.FleetKeys()
	return clusterspec.Spec{Version: clusterspec.Version, Cluster: c.settings, FleetKeys: keys}, err
}
