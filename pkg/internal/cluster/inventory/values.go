package inventory

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/util/validation"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/osimage/netconf"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

const formatAsText = "format the column as text, and enter the value again"

// maxSerial is the longest that a serial number can be.
const maxSerial = 128

// mangled matches what a spreadsheet makes of a long number, and of a formula that failed.
var mangled = regexp.MustCompile(`(?i)^\d([.,]\d+E[+-]?|E\+)\d+$|^#(N/A|[A-Z/0]+[!?]|#+)$`)

func checkIntact(text string) error {
	if mangled.MatchString(text) {
		return problem.New(fmt.Sprintf("a spreadsheet has turned this into %.40q, and the value is lost", text), formatAsText)
	}
	return nil
}

func parseRole(text string) (nodeconfig.Role, error) {
	switch role := nodeconfig.Role(fold(text)); role {
	case nodeconfig.Worker, nodeconfig.ControlPlane:
		return role, nil
	}
	return "", problem.New(fmt.Sprintf("%.100q is not a role", text),
		"write worker or controlplane; any other role is a label, such as node-role.kubernetes.io/storage")
}

func parseSerial(text string) (string, error) {
	switch {
	case clusterspec.IsPlaceholder(text):
		return "", problem.New(fmt.Sprintf("%.100q is a placeholder that many machines share", text), "leave the serial number empty, and give the MAC")
	case len(text) > maxSerial || strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }):
		return "", problem.New(fmt.Sprintf("%+.100q is not a serial number", text), "copy the machine's /sys/class/dmi/id/product_serial, or give the MAC")
	}
	return text, checkIntact(text)
}

// parseMAC takes any separators or none, and bytes without their leading zero.
func parseMAC(text string) (string, error) {
	if err := checkIntact(text); err != nil {
		return "", err
	}
	groups := strings.FieldsFunc(strings.TrimPrefix(strings.ToLower(text), "0x"), func(r rune) bool {
		return r == ':' || r == '.' || r == '_' || unicode.IsSpace(r) || unicode.Is(unicode.Dash, r)
	})
	if len(groups) == 7 && groups[0] == "01" { // PXE and DHCP put the hardware type in front
		groups = groups[1:]
	}
	even := true
	for i, group := range groups {
		if len(groups) == 6 && len(group) == 1 {
			groups[i] = "0" + group
		}
		even = even && len(groups[i])%2 == 0
	}
	digits := strings.Join(groups, "")
	mac, err := hex.DecodeString(digits)
	switch {
	case len(groups) == 1 && len(digits) < 12 && strings.Trim(digits, "0123456789") == "":
		return "", problem.New(fmt.Sprintf("%q is too short for a MAC, as if a spreadsheet had dropped its leading zeros", text), formatAsText)
	case err != nil || len(mac) != 6 || !even:
		return "", problem.New(fmt.Sprintf("%.100q is not one MAC", text), "write its six bytes, as in 52:54:00:12:34:56")
	case strings.Trim(digits, "0") == "" || strings.Trim(digits, "f") == "":
		return "", problem.New(fmt.Sprintf("%s is no machine's MAC", net.HardwareAddr(mac)), "give the one that 'ip link' shows, or leave it empty")
	}
	return net.HardwareAddr(mac).String(), nil
}

// hexRun tells a faulty ID from what an asset list may have under the heading TPM, such as "2.0" or a chip's name.
var hexRun = regexp.MustCompile(`[0-9a-f]{12}`)

// parseTPM takes the ID in either case, with any separators. It returns "" for text that is not meant as one.
func parseTPM(text string) (string, error) {
	id := strings.TrimPrefix(fold(text), "sha256")
	if err := checkIntact(text); err != nil || !hexRun.MatchString(id) {
		return "", err
	}
	if digest, err := hex.DecodeString(id); err != nil || len(digest) != sha256.Size {
		return "", problem.New(fmt.Sprintf("%.100q is not the ID of a TPM", text), "give all 64 digits that a sealed machine shows on its console")
	}
	return id, nil
}

func parseAddress(text string) (netip.Prefix, error) {
	if strings.EqualFold(text, "dhcp") {
		return netip.Prefix{}, nil
	}
	if parts := strings.Fields(strings.Replace(text, "/", " ", 1)); len(parts) == 2 && strings.HasPrefix(parts[1], "255.") {
		if length, ok := maskLength(parts[1]); ok {
			text = fmt.Sprintf("%s/%d", parts[0], length)
		}
	}
	prefix, err := netip.ParsePrefix(text)
	if address, bareErr := netip.ParseAddr(text); bareErr == nil && address.Zone() == "" {
		prefix, err = netip.PrefixFrom(address, address.BitLen()), nil
	}
	if err != nil || !prefix.Addr().IsGlobalUnicast() {
		return prefix, problem.New(fmt.Sprintf("%.100q is not the address of a machine", text),
			"write it as 192.168.1.11/24 or 192.168.1.11, or leave it empty for DHCP alone")
	}
	_, err = netconf.Address(prefix.String())
	return prefix, err
}

// PoolName returns a pool's name in lower case.
func PoolName(text string) (string, error) {
	name := strings.ToLower(text)
	if name == "" || len(validation.IsValidLabelValue(name)) > 0 {
		return "", problem.New(fmt.Sprintf("%.100q is not a valid name for a pool", text),
			"use at most 63 letters, digits, '-', '_' or '.', with a letter or digit at each end")
	}
	return name, nil
}

// fold keeps the letters and digits, in lower case.
func fold(text string) string { return strings.Join(words(text), "") }

func words(text string) []string {
	return strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
}

// trim takes off what is not seen: spaces of any kind, and the marks that come with pasting.
func trim(text string) string {
	return strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) })
}
