package blueprint

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"imgbuild/internal/text/problem"
)

// PortRange is one port, or several in a row.
type PortRange struct {
	First, Last uint16
	// Protocol is "tcp", "udp" or "sctp".
	Protocol string
}

// OpenPorts returns the Ports of a loaded blueprint as numbers. The firewall may be nil.
func (f *Firewall) OpenPorts() []PortRange {
	if f == nil {
		return nil
	}
	var ranges []PortRange
	for _, text := range f.Ports {
		if ports, err := parsePorts(text); err == nil {
			ranges = append(ranges, ports)
		}
	}
	return ranges
}

// servicePorts stands in for /etc/services, so that the host does not shape the image.
var servicePorts = map[string]uint16{
	"ftp": 21, "ssh": 22, "telnet": 23, "smtp": 25, "dns": 53, "domain": 53, "bootps": 67, "tftp": 69,
	"http": 80, "pop3": 110, "sunrpc": 111, "ntp": 123, "imap": 143, "snmp": 161, "bgp": 179, "ldap": 389,
	"https": 443, "syslog": 514, "submission": 587, "ldaps": 636, "rsync": 873, "imaps": 993, "mqtt": 1883,
	"nfs": 2049, "iscsi-target": 3260, "mysql": 3306, "vxlan": 4789, "mdns": 5353, "postgresql": 5432,
}

func parsePorts(text string) (PortRange, error) {
	ports, protocol, _ := strings.Cut(strings.ToLower(strings.TrimSpace(text)), ":")
	if !slices.Contains([]string{"tcp", "udp", "sctp"}, protocol) {
		return PortRange{}, problem.New(fmt.Sprintf("%.100q does not end in :tcp, :udp or :sctp", text),
			`write it as in "8080:tcp", "30000-32767:udp" or "ssh:tcp"`)
	}
	if port, known := servicePorts[ports]; known {
		return PortRange{port, port, protocol}, nil
	}
	firstText, lastText, isRange := strings.Cut(ports, "-")
	if !isRange {
		lastText = firstText
	}
	first, firstErr := strconv.ParseUint(firstText, 10, 16)
	last, lastErr := strconv.ParseUint(lastText, 10, 16)
	if firstErr != nil || lastErr != nil || first == 0 || first > last {
		return PortRange{}, problem.New(fmt.Sprintf("%.100q is not a port, a range or a known service", ports),
			"use a number from 1 to 65535, FIRST-LAST, or one of "+strings.Join(slices.Sorted(maps.Keys(servicePorts)), ", "))
	}
	return PortRange{uint16(first), uint16(last), protocol}, nil
}
