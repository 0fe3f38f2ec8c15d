package nodecheck

import (
	"path"
	"slices"
	"strings"

	"imgbuild/internal/osimage/netconf"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/blueprint"
)

const networkdDir = netconf.Dir

func (c *checker) checkNetwork() {
	if c.Network.WiFiSSID != "" && c.image.Resolved && !slices.Contains(c.image.Packages, blueprint.SupplicantPackage) {
		c.problems.Add(problem.New("this image has no Wi-Fi", "build it from a blueprint with wifi_ssid, or with the package "+blueprint.SupplicantPackage))
	}
	for _, file := range c.matching(networkdDir + "/*.network") {
		c.checkNetworkFile(file)
	}
	// Only root reads .link files. Without a mode, Ignition gives 0644.
	for _, file := range c.matching(networkdDir+"/*.network", networkdDir+"/*.netdev", networkdDir+"/*.net*.d") {
		if file.Mode != 0 && file.Mode&0o004 == 0 && !file.HasOwner && !c.mentions(file.Path, file.Path) {
			c.refuse(file.Place, "systemd-networkd does not run as root, and cannot read "+file.Path,
				"set its mode to 0644; if it holds a key, set the mode 0640 and the group systemd-network")
		}
	}
	for _, file := range c.matching("/etc/NetworkManager/system-connections") {
		// Without a mode, Ignition gives 0644.
		if (file.Mode == 0 || file.Mode&0o077 != 0) && file.Link == "" && c.image.isRPM() {
			c.refuse(file.Place, "NetworkManager skips "+file.Path+", because other users can read it", "set its mode to 0600")
		}
	}
	if file, found := c.file("/etc/resolv.conf"); found && c.image.isRPM() {
		c.refuse(file.Place, "each boot replaces /etc/resolv.conf with a link to systemd-resolved's",
			"use --dns, or dns and search in the blueprint's [network]")
	}
}

// checkFirewall refuses rules that nothing loads, which would leave the node open.
func (c *checker) checkFirewall() {
	const loader = "nftables.service"
	if c.Incomplete || c.image.isRPM() || c.HasFirewall || c.enables(loader) || c.image.hasPath(unitDir+"/sysinit.target.wants/"+loader) {
		return
	}
	remedy := useFirewall + ", or enable " + loader
	if c.image.Assumed {
		remedy += "; if the blueprint does, name it in this command too"
	}
	for _, file := range c.matching("/etc/nftables.conf", "/etc/nftables.d") {
		if !c.mentions(file.Path, file.Path) && !c.mentions(loader, file.Path) {
			c.refuse(file.Place, "nothing loads the rules in "+file.Path, remedy)
		}
	}
}

func (c *checker) checkNetworkFile(file File) {
	config := parseUnit(file.Text)
	names := strings.Fields(strings.Join(config.values("Match", "Name"), " "))
	matchKeys := slices.DeleteFunc(slices.Clone(config), func(o option) bool { return o.section != "Match" })
	if len(matchKeys) == 1 && (slices.Equal(names, []string{"*"}) || config.last("Match", "Type") == "ether") {
		c.refuse(file.Place, file.Path+" matches the interfaces of pods too, and would cut the pods off",
			"add the line Kind=!* under [Match]")
	}
	if path.Base(file.Path) < "10-imgbuild" || netconf.IsDefault(c.Network) {
		return
	}
	n := c.Network
	ports := append([]string{n.Interface}, n.Bond...)
	macs := strings.Fields(strings.ToLower(strings.Join(slices.Concat(config.values("Match", "MACAddress"),
		config.values("Match", "PermanentMACAddress")), " ")))
	samePort := slices.ContainsFunc(slices.Concat(names, macs), func(name string) bool { return slices.Contains(ports, name) })
	allPorts := slices.Contains(n.Bond, "all") || n.Address == "" && n.VLAN == 0 && n.Interface == "" && len(n.Bond) == 0
	isVirtual := slices.ContainsFunc(c.matching(networkdDir+"/*.netdev"), func(netdev File) bool {
		return slices.Contains(names, parseUnit(netdev.Text).last("NetDev", "Name"))
	})
	if file.hasText() && (samePort || allPorts && !isVirtual) {
		c.refuse(file.Place, "the machine's own network settings, such as --dns, cover the same interface and go before "+file.Path,
			"put all settings in the file and leave the others out, or start its name with 05- to let it win")
	}
}
