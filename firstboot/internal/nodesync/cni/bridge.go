package cni

import (
	"bytes"
	_ "embed"
	"fmt"
	"net/netip"
	"path/filepath"
	"text/template"

	"imgbuild/internal/sys/fileio"
)

// containerd uses the first config by name, so an add-on that is installed later wins.
const (
	BridgePath   = "/etc/cni/net.d/90-imgbuild-bridge.conflist"
	loopbackPath = "/etc/cni/net.d/99-imgbuild-loopback.conf"
)

// leaseDir is in /run, because no pod outlives a boot to release its own lease.
const leaseDir = "/run/cni/networks/imgbuild"

var (
	//go:embed bridge.conflist.tmpl
	bridgeText     string
	bridgeTemplate = template.Must(template.New("bridge").Parse(bridgeText))
	//go:embed loopback.conf
	loopbackConfig []byte
)

// bridge is the config that gives pods addresses from the Node's ranges.
type bridge struct {
	Ranges []netip.Prefix
	// MasqueradeAll hides pods behind the node's address even from other nodes' pods. It
	// is for a cluster without routes between nodes.
	MasqueradeAll bool
	// MTU is the plugin's default if zero.
	MTU int
	// Policy holds each new pod back until its NetworkPolicy rules are loaded.
	Policy bool
}

func parseRanges(podCIDRs []string) (ranges []netip.Prefix, err error) {
	for _, cidr := range podCIDRs {
		subnet, err := netip.ParsePrefix(cidr)
		if err != nil {
			return nil, fmt.Errorf("the Node's pod range is malformed: %w", err)
		}
		ranges = append(ranges, subnet)
	}
	return ranges, nil
}

func (b bridge) write(root string) error {
	var config bytes.Buffer
	if err := bridgeTemplate.Execute(&config, b); err != nil {
		return err
	}
	if _, err := fileio.Keep(filepath.Join(root, BridgePath), config.Bytes(), 0o644); err != nil {
		return err
	}
	_, err := fileio.Keep(filepath.Join(root, loopbackPath), loopbackConfig, 0o644)
	return err
}

// removeConfig takes away the config, and no other.
func removeConfig(root string) error {
	// Left alone, the loopback config would pass for the pod network.
	if err := fileio.Remove(filepath.Join(root, loopbackPath)); err != nil {
		return err
	}
	return fileio.Remove(filepath.Join(root, BridgePath))
}
