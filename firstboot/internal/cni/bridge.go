package cni

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"fmt"
	"net/netip"
	"path/filepath"

	"imgbuild/firstboot/internal/nodefile"
)

// containerd uses the first config by name, so an add-on that is installed later wins.
const (
	BridgePath   = "/etc/cni/net.d/90-imgbuild-bridge.conflist"
	loopbackPath = "/etc/cni/net.d/99-imgbuild-loopback.conf"
)

var (
	// The leases are kept in /run, because no pod outlives a boot to release its own.
	//go:embed bridge.conflist.tmpl
	bridgeTemplate []byte
	//go:embed loopback.conf
	loopbackConfig []byte
)

// WriteBridge gives pods addresses from the Node's ranges.
func WriteBridge(root string, podCIDRs []string) error {
	type addressRange struct {
		Subnet netip.Prefix `json:"subnet"`
	}
	var ranges [][]addressRange
	for _, cidr := range podCIDRs {
		subnet, err := netip.ParsePrefix(cidr)
		if err != nil {
			return fmt.Errorf("the Node's pod range is malformed: %w", err)
		}
		ranges = append(ranges, []addressRange{{subnet}})
	}
	encoded, err := json.Marshal(ranges)
	if err != nil {
		return err
	}
	if _, err := nodefile.Keep(filepath.Join(root, BridgePath), bytes.Replace(bridgeTemplate, []byte("@RANGES@"), encoded, 1), 0o644); err != nil {
		return err
	}
	_, err = nodefile.Keep(filepath.Join(root, loopbackPath), loopbackConfig, 0o644)
	return err
}

// RemoveBridge takes away what WriteBridge wrote, and nothing else.
func RemoveBridge(root string) error {
	// Left alone, the loopback config would pass for the pod network.
	if err := nodefile.Remove(filepath.Join(root, loopbackPath)); err != nil {
		return err
	}
	return nodefile.Remove(filepath.Join(root, BridgePath))
}
