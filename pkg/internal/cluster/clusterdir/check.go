package clusterdir

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/enrol"
	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

const (
	defaultPort = "6443"
	metricsPort = "10445"
)

// prefixRange is the shortest and the longest prefix that Kubernetes can work with.
type prefixRange struct{ shortest, longest int }

// A pod subnet is cut into at most 65536 pieces of /24 or /64, one for each node. A
// service subnet has at most 2^20 addresses, and the tenth is for DNS.
var (
	podPrefixes     = map[int]prefixRange{32: {8, 24}, 128: {48, 64}}
	servicePrefixes = map[int]prefixRange{32: {12, 28}, 128: {108, 124}}
)

// checkSettings reports each mistake under its key, and returns the settings normalised.
func checkSettings(settings nodeconfig.Cluster, report func(key string, err error)) nodeconfig.Cluster {
	if len(validation.IsDNS1123Label(settings.Name)) > 0 {
		report(keyName, problem.New(fmt.Sprintf("%.80q is not a cluster name", settings.Name),
			"use up to 63 lower-case letters, digits and inner hyphens"))
	}
	if len(validation.IsDNS1123Subdomain(settings.DNSDomain)) > 0 {
		report(keyDNSDomain, problem.New(fmt.Sprintf("%.80q is not a DNS domain", settings.DNSDomain),
			"write one in lower case, such as cluster.local"))
	}
	endpoint, err := parseEndpoint(settings.Endpoint)
	if err != nil {
		report(keyEndpoint, err)
	}
	settings.Endpoint = endpoint

	address := endpointAddress(endpoint)
	subnet := func(key, text string, allowed map[int]prefixRange) netip.Prefix {
		prefix, err := parseSubnet(text, allowed)
		switch {
		case err != nil:
			report(key, err)
		case prefix.Contains(address):
			report(key, problem.New(fmt.Sprintf("%s contains the endpoint %s", prefix, address),
				"choose a range that your network does not use"))
		case address.IsValid() && address.Is4() != prefix.Addr().Is4():
			report(key, problem.New(fmt.Sprintf("%s and the endpoint %s mix IPv4 and IPv6", prefix, address), "use one of the two"))
		}
		return prefix
	}
	pods := subnet(keyPodSubnet, settings.PodSubnet, podPrefixes)
	services := subnet(keyServiceSubnet, settings.ServiceSubnet, servicePrefixes)
	switch {
	case pods.Overlaps(services):
		report(keyServiceSubnet, problem.New(fmt.Sprintf("%s overlaps the pod subnet %s", services, pods),
			"choose ranges that have no address in common"))
	case !address.IsValid() && pods.IsValid() && services.IsValid() && pods.Addr().Is4() != services.Addr().Is4():
		report(keyServiceSubnet, problem.New(fmt.Sprintf("%s and the pod subnet %s mix IPv4 and IPv6", services, pods), "use one of the two"))
	}
	return settings
}

// parseEndpoint turns HOST[:PORT], or an https URL of that, into HOST:PORT.
func parseEndpoint(text string) (string, error) {
	bare := strings.TrimSuffix(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "https://"), "/")
	host, port, err := net.SplitHostPort(bare)
	if err != nil {
		host, port = bare, defaultPort
		if strings.HasPrefix(bare, "[") && strings.HasSuffix(bare, "]") {
			host = bare[1 : len(bare)-1]
		}
	}
	address, err := netip.ParseAddr(host)
	host = strings.TrimSuffix(host, ".")
	if err == nil {
		address = address.Unmap()
		if address.Zone() != "" || !address.IsGlobalUnicast() && !address.IsLoopback() {
			return "", problem.New(fmt.Sprintf("nodes cannot connect to %.80q", host), "give a free address of the nodes' network")
		}
		host = address.String()
	} else if !isHostName(host) || strings.Contains(port, "/") {
		return "", problem.New(fmt.Sprintf("%.80q is not HOST or HOST:PORT", text),
			"give an IP address or a DNS name, such as 192.0.2.10 or api.example.com:6443")
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 {
		return "", problem.New(fmt.Sprintf("%.80q is not a port", port), "give a number from 1 to 65535, or none for "+defaultPort)
	}
	if slices.Contains(reservedPorts, strconv.FormatUint(number, 10)) {
		return "", problem.New(fmt.Sprintf("another part of the control plane listens on port %d", number), "choose another, such as "+defaultPort)
	}
	return net.JoinHostPort(host, strconv.FormatUint(number, 10)), nil
}

var reservedPorts = []string{"2379", "2380", "2381", "10248", "10249", "10250", "10256", "10257", "10259", enrol.Port, memberapi.Port, metricsPort}

// checkPortIsFree is apart from reservedPorts, as a stored directory with this port must still open.
func checkPortIsFree(endpoint string) error {
	_, port, _ := net.SplitHostPort(endpoint)
	if port == clusterstate.DenialPort {
		return problem.New("another part of the control plane listens on port "+port, "choose another, such as "+defaultPort)
	}
	return nil
}

func isIPv6(subnet string) bool {
	prefix, _ := netip.ParsePrefix(subnet)
	return prefix.Addr().Is6()
}

// isHostName refuses a name that ends in a number: that is a mistyped address.
func isHostName(host string) bool {
	last := host[strings.LastIndex(host, ".")+1:]
	return len(validation.IsDNS1123Subdomain(host)) == 0 && strings.Trim(last, "0123456789") != ""
}

// endpointAddress returns the zero address for an endpoint that is a name.
func endpointAddress(endpoint string) netip.Addr {
	parsed, _ := netip.ParseAddrPort(endpoint)
	return parsed.Addr()
}

func parseSubnet(text string, allowed map[int]prefixRange) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(text)
	if err != nil || prefix.Addr().Is4In6() || !prefix.Addr().IsGlobalUnicast() {
		return netip.Prefix{}, problem.New(fmt.Sprintf("%.80q is not a usable subnet", text),
			"write a private range in CIDR notation, such as 10.244.0.0/16")
	}
	if prefix != prefix.Masked() {
		return netip.Prefix{}, problem.New(fmt.Sprintf("%s is not the start of a subnet", prefix), fmt.Sprintf("write %s", prefix.Masked()))
	}
	if limits := allowed[prefix.Addr().BitLen()]; prefix.Bits() < limits.shortest || prefix.Bits() > limits.longest {
		return netip.Prefix{}, problem.New(fmt.Sprintf("Kubernetes cannot use a /%d here", prefix.Bits()),
			fmt.Sprintf("choose a size from /%d to /%d", limits.shortest, limits.longest))
	}
	return prefix, nil
}
