package cni

import (
	"net/netip"
	"path/filepath"
	"strings"

	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/sys/hostnet"
)

const (
	// resolvConfPath lists the name servers behind the host's stub.
	resolvConfPath = "/run/systemd/resolve/resolv.conf"
	// maxUpstreams is the most that CoreDNS's forward plugin accepts.
	maxUpstreams = 15
)

// writeUpstream tells a CoreDNS on this node where to forward. Its own resolv.conf would
// not do: that is fixed when the pod starts, and CoreDNS refuses one without a server.
func writeUpstream(root string, services netip.Prefix) error {
	var servers []string
	for line := range strings.Lines(fileio.Text(root, resolvConfPath)) {
		fields := strings.Fields(line)
		if len(fields) < 2 || fields[0] != "nameserver" || len(servers) == maxUpstreams {
			continue
		}
		// A pod cannot reach the host's loopback or IPv6 link, and a Service may be CoreDNS itself.
		server, err := netip.ParseAddr(fields[1])
		if err == nil && server.Zone() == "" && !services.Contains(server) &&
			(server.IsGlobalUnicast() || server.Is4() && server.IsLinkLocalUnicast()) {
			servers = append(servers, netip.AddrPortFrom(server, 53).String())
		}
	}
	config := "# This node has no name server that a pod can reach.\n"
	if len(servers) > 0 {
		config = "forward . " + strings.Join(servers, " ") + " {\n    policy sequential\n    max_concurrent 1000\n}\n"
	}
	_, err := fileio.Keep(filepath.Join(root, hostnet.UpstreamPath), []byte(config), 0o644)
	return err
}
