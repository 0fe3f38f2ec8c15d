package netconf

import (
	"fmt"
	"slices"
	"strings"

	"imgbuild/internal/osimage/distro"
	"imgbuild/pkg/nodeconfig"
)

const (
	// dhcpFile is in the OS, and takes every wired interface that no other file does.
	dhcpFile          = Dir + "/80-imgbuild-dhcp.network"
	nameServersDropIn = ".d/50-imgbuild-cluster.conf"
	globalDNSFile     = "/etc/NetworkManager/conf.d/50-imgbuild-cluster.conf"
	nameServersHeader = "# imgbuild-firstboot writes this file from cluster.toml.\n"
)

// NameServerFiles returns the files that put servers in place of all others, by path. Without servers each is nil.
func NameServerFiles(root string, facts distro.Facts, servers []string) map[string][]byte {
	paths, text := []string{globalDNSFile}, "[global-dns-domain-*]\nservers="+strings.Join(servers, ",")+"\n"
	if !facts.NetworkManager {
		paths = []string{dhcpFile + nameServersDropIn, addressFile + nameServersDropIn}
		for _, path := range FilesIn(root) {
			if !slices.Contains(Paths, path) {
				paths = append(paths, path+nameServersDropIn)
			}
		}
		text = "[Network]\nDNS=\nDNS=" + strings.Join(servers, " ") + "\n[DHCPv4]\nUseDNS=no\n[DHCPv6]\nUseDNS=no\n[IPv6AcceptRA]\nUseDNS=no\n"
	}
	files := map[string][]byte{}
	for _, path := range paths {
		files[path] = nil
		if len(servers) > 0 {
			files[path] = []byte(nameServersHeader + text)
		}
	}
	return files
}

// VirtualLinks names the bond and the VLAN that the settings make.
func VirtualLinks(n nodeconfig.Network) (names []string) {
	if n.VLAN != 0 {
		names = append(names, fmt.Sprint("vlan", n.VLAN))
	}
	if len(n.Bond) > 0 {
		names = append(names, "uplink")
	}
	return names
}
