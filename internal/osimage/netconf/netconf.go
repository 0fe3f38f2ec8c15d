// Package netconf checks a machine's network settings, wherever they were written, and turns
// them into the files of systemd-networkd or of NetworkManager.
package netconf

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

const (
	// allPorts bonds every wired interface.
	allPorts = "all"
	maxVLAN  = 4094
	maxList  = 16
)

// IsDefault reports whether the settings leave every interface to DHCP.
func IsDefault(n nodeconfig.Network) bool {
	return n.Address+n.WiFiSSID == "" && n.VLAN == 0 && len(n.Bond)+len(n.DNS)+len(n.Search) == 0
}

// Check returns the settings in their normal form. The Field of each problem is the key in a
// [network] table.
func Check(n nodeconfig.Network) (nodeconfig.Network, problem.List) {
	var problems problem.List
	report := func(key string, err error) {
		if err != nil {
			problems.Add(problem.At("", 0, key, err))
		}
	}
	one := func(key string, text *string, rule func(string) (string, error)) {
		if *text == "" {
			return
		}
		normal, err := rule(*text)
		*text = cmp.Or(normal, *text)
		report(key, err)
	}
	each := func(key string, texts []string, rule func(string) (string, error)) (normal []string) {
		if len(texts) > maxList {
			report(key, problem.New(fmt.Sprintf("the list is past the limit of %d", maxList), "give fewer"))
			return nil
		}
		for _, text := range texts {
			text, err := rule(text)
			report(key, err)
			if !slices.Contains(normal, text) {
				normal = append(normal, text)
			}
		}
		return normal
	}
	one("address", &n.Address, Address)
	one("gateway", &n.Gateway, IP)
	one("interface", &n.Interface, Interface)
	one("node_cidr", &n.NodeCIDR, NodeCIDR)
	one("bond_mode", &n.BondMode, bondMode)
	one("wifi_ssid", &n.WiFiSSID, wifiSSID)
	one("wifi_password", &n.WiFiPassword, wifiPassword)
	one("wifi_country", &n.WiFiCountry, wifiCountry)
	n.DNS, n.Bond = each("dns", n.DNS, IP), each("bond", n.Bond, Interface)
	n.Search = each("search", n.Search, searchDomain)
	report("gateway", Route(n.Address, n.Gateway))

	refuse := func(when bool, key, cause, remedy string) {
		if when {
			report(key, problem.New(cause, remedy))
		}
	}
	all := slices.ContainsFunc(n.Bond, func(port string) bool { return strings.EqualFold(port, allPorts) })
	refuse(n.VLAN < 0 || n.VLAN > maxVLAN, "vlan", fmt.Sprintf("%d is not the ID of a VLAN", n.VLAN), fmt.Sprintf("use 1 to %d", maxVLAN))
	refuse(n.Gateway != "" && n.Address == "", "gateway", "a gateway belongs to a static address, and there is none", "add address, or remove it to use DHCP")
	refuse(n.Interface != "" && len(n.Bond) > 0, "interface", "a bond names its own interfaces", "remove this one")
	refuse(n.Interface != "" && IsDefault(n), "interface", "nothing is set for this interface", "add address or vlan, or remove it to use DHCP on all")
	refuse(n.BondMode != "" && len(n.Bond) == 0, "bond_mode", "there is no bond", "add bond, or remove the mode")
	refuse(all && len(n.Bond) > 1, "bond", `"all" stands for every wired interface`, "give it alone, or list the interfaces")
	refuse(n.WiFiSSID == "" && n.WiFiPassword+n.WiFiCountry != "", "wifi_ssid", "the wireless network has no name", "add wifi_ssid")
	refuse(n.WiFiSSID != "" && n.WiFiPassword == "", "wifi_ssid", "a node joins no open network", "add wifi_password")
	report("wifi_ssid", CheckKind(n))
	if all {
		n.Bond = []string{allPorts}
	}
	return n, problems
}

// Without takes back each value that an earlier Overlay has taken from over.
func Without(n, over nodeconfig.Network) nodeconfig.Network {
	if over.Address != "" {
		n.Address, n.KeepDHCP = "", false
	}
	if over.Gateway != "" {
		n.Gateway = ""
	}
	if len(over.DNS) > 0 {
		n.DNS = nil
	}
	if over.VLAN != 0 {
		n.VLAN = 0
	}
	if len(over.Bond) > 0 {
		n.Bond, n.BondMode = nil, ""
	}
	if over.Interface != "" {
		n.Interface = ""
	}
	return n
}

// Overlay takes each value that over has.
func Overlay(n, over nodeconfig.Network) nodeconfig.Network {
	if over.Address != "" {
		n.Address, n.KeepDHCP = over.Address, over.KeepDHCP && n.Gateway == ""
	}
	if len(over.DNS) > 0 {
		n.DNS = over.DNS
	}
	if len(over.Search) > 0 {
		n.Search = over.Search
	}
	if over.WiFiSSID != "" {
		n.WiFiSSID, n.WiFiPassword, n.WiFiCountry = over.WiFiSSID, over.WiFiPassword, over.WiFiCountry
	}
	switch {
	case len(over.Bond) > 0:
		n.Bond, n.BondMode, n.Interface = over.Bond, over.BondMode, ""
	case over.Interface != "" && len(n.Bond) == 0:
		n.Interface = over.Interface
	}
	n.Gateway, n.NodeCIDR, n.VLAN = cmp.Or(over.Gateway, n.Gateway), cmp.Or(over.NodeCIDR, n.NodeCIDR), cmp.Or(over.VLAN, n.VLAN)
	return n
}
