package netconf

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"imgbuild/internal/text/problem"
)

// Address checks a machine's address in CIDR notation.
func Address(text string) (string, error) {
	prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
	if err != nil {
		return "", problem.New(fmt.Sprintf("%.100q is not an address with a prefix length", text), "write it as 192.168.1.10/24")
	}
	address := prefix.Addr()
	// A /31 or a /32 sets no address aside for the network or for broadcast.
	setAside := address.Is4() && prefix.Bits() < 31 && (address == prefix.Masked().Addr() || !prefix.Contains(address.Next()))
	if setAside || prefix.Bits() == 0 || !unicast(address) || address.IsLoopback() {
		return "", problem.New(fmt.Sprintf("%s cannot be the address of a machine", prefix),
			"give the machine's own address and its network's prefix length, as in 192.168.1.10/24")
	}
	return prefix.String(), nil
}

// NodeCIDR checks the network in which a node advertises its address.
func NodeCIDR(text string) (string, error) {
	prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
	if err != nil || !prefix.Addr().IsGlobalUnicast() || prefix.Addr().Is4In6() {
		return "", problem.New(fmt.Sprintf("%.100q is not a network that nodes can be in", text), "write it as 192.168.1.0/24")
	}
	return prefix.Masked().String(), nil
}

// IP checks the address of a gateway or a name server.
func IP(text string) (string, error) {
	address, err := netip.ParseAddr(strings.TrimSpace(text))
	if err != nil || !unicast(address) || address.Zone() != "" {
		return "", problem.New(fmt.Sprintf("%.100q is not the IP address of a machine", text), "write one address, as in 192.168.1.1")
	}
	return address.String(), nil
}

// domainName matches labels of at most 63 characters.
var domainName = regexp.MustCompile(`^[a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9])?(\.[a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9])?)*$`)

func searchDomain(text string) (string, error) {
	const maxLength = 253
	domain := strings.Trim(strings.ToLower(strings.TrimSpace(text)), ".")
	_, notAddress := netip.ParseAddr(domain)
	if !domainName.MatchString(domain) || len(domain) > maxLength || notAddress == nil {
		return "", problem.New(fmt.Sprintf("%.100q is not a domain", text), `write one in each entry, as in ["corp.example", "example.com"]`)
	}
	return domain, nil
}

func unicast(address netip.Addr) bool {
	return !address.IsUnspecified() && !address.IsMulticast() && !address.Is4In6()
}

// Route checks that a gateway can be reached from an address. It leaves malformed and
// missing values to Address and IP.
func Route(address, gateway string) error {
	prefix, _ := netip.ParsePrefix(address)
	via, _ := netip.ParseAddr(gateway)
	switch {
	case !prefix.IsValid() || !via.IsValid():
		return nil
	case via == prefix.Addr():
		return problem.New(fmt.Sprintf("the gateway %s is the machine's own address", via), "give the router's address")
	case prefix.Contains(via), prefix.Addr().Is6() && via.Is6() && via.IsLinkLocalUnicast():
		return nil
	}
	return problem.New(fmt.Sprintf("the gateway %s is outside the machine's network %s", via, prefix.Masked()),
		"give a gateway in that network, or correct the address's prefix length")
}

// interfaceName lets none end in punctuation, or "all." would name an interface that no machine has.
var interfaceName = regexp.MustCompile(`^\w([\w.-]{0,13}\w)?$`)

// Interface checks the name or the MAC of a network interface.
func Interface(text string) (string, error) {
	text = strings.TrimSpace(text)
	if mac, err := net.ParseMAC(text); err == nil && len(mac) == 6 {
		return mac.String(), nil
	}
	if !interfaceName.MatchString(text) {
		return "", problem.New(fmt.Sprintf("%.100q is not the name of a network interface", text),
			"use the name that 'ip link' shows, such as enp1s0, or its MAC")
	}
	return text, nil
}

func isMAC(checked string) bool { return strings.Contains(checked, ":") }

var bondModes = []string{"active-backup", "802.3ad", "balance-xor", "balance-rr", "balance-tlb", "balance-alb"}

func bondMode(text string) (string, error) {
	mode := strings.Replace(strings.ToLower(strings.TrimSpace(text)), "lacp", "802.3ad", 1)
	if !slices.Contains(bondModes, mode) {
		return "", problem.New(fmt.Sprintf("%.100q is not a mode of a bond", text), "use one of "+strings.Join(bondModes, ", "))
	}
	return mode, nil
}
