// Package hardware reads what a machine is, and what tells it from others, out of sysfs.
package hardware

import (
	"cmp"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/google/uuid"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/sys/fileio"
)

// ID names a machine. It does not authenticate one. What the firmware leaves blank or
// fills with a placeholder is empty.
type ID struct {
	UUID   string `json:"uuid,omitempty"`
	Serial string `json:"serial,omitempty"`
	// MACs are permanent addresses, those of built-in interfaces first.
	MACs []string `json:"macs,omitempty"`
}

// ReadID reads the ID of the machine whose /sys is under root.
func ReadID(root string) ID {
	id := ID{Serial: dmi(root, "product_serial"), MACs: permanentMACs(root)}
	id.Serial = cmp.Or(id.Serial, dmi(root, "board_serial"))
	if parsed, err := uuid.Parse(dmi(root, "product_uuid")); err == nil && !placeholderUUID(parsed) {
		id.UUID = parsed.String()
	}
	return id
}

// Key returns the most stable of what the ID holds, or "". A MAC goes before a lone serial
// number, since firmware without a UUID often shares its serial among all boards.
func (id ID) Key() string {
	switch {
	case id.UUID != "":
		return id.UUID + id.Serial
	case len(id.MACs) > 0:
		return id.MACs[0]
	}
	return id.Serial
}

// Facts returns the ID within the limits of what a controller takes. Firmware that was
// never programmed can give any bytes as a serial number.
func (id ID) Facts() clusterspec.Hardware {
	const limit = 128
	facts := clusterspec.Hardware{UUID: id.UUID, Serial: id.Serial, MACs: id.MACs[:min(len(id.MACs), limit)]}
	if len(id.Serial) > limit || !utf8.ValidString(id.Serial) || strings.ContainsFunc(id.Serial, func(r rune) bool { return !unicode.IsGraphic(r) }) {
		facts.Serial = ""
	}
	return facts
}

// SameMachine reports false only on evidence of other hardware. Network interfaces come
// and go, so they decide only when the firmware says nothing.
func (id ID) SameMachine(other ID) bool {
	if id.UUID != "" && other.UUID != "" && id.UUID != other.UUID && id.UUID != clusterspec.SwapByteOrder(other.UUID) {
		return false
	}
	sharedMAC := slices.ContainsFunc(id.MACs, func(mac string) bool { return slices.Contains(other.MACs, mac) })
	switch {
	case sharedMAC:
		return true
	case id.Serial != "" && other.Serial != "":
		return id.Serial == other.Serial
	case id.UUID != "" && other.UUID != "":
		return true
	}
	return len(id.MACs) == 0 || len(other.MACs) == 0
}

var placeholderUUIDs = []string{
	"03000200-0400-0500-0006-000700080009",
	"12345678-1234-5678-90ab-cddeefaabbcc",
	"01234567-8910-1112-1314-151617181920",
	"00010203-0405-0607-0809-0a0b0c0d0e0f",
	"4c4c4544-0000-2010-8020-80c04f202020", // Dell, with no service tag
}

func placeholderUUID(id uuid.UUID) bool {
	distinct := slices.Compact(slices.Sorted(slices.Values(id[:])))
	return len(distinct) == 1 || slices.Contains(placeholderUUIDs, id.String()) ||
		slices.Contains(placeholderUUIDs, clusterspec.SwapByteOrder(id.String()))
}

// dmi returns a firmware string, or "" for a placeholder.
func dmi(root, name string) string {
	text := fileio.Text(root, "sys/class/dmi/id", name)
	if clusterspec.IsPlaceholder(text) {
		return ""
	}
	return text
}

func permanentMACs(root string) []string {
	var builtIn, pluggable []string
	interfaces, _ := filepath.Glob(filepath.Join(root, "sys/class/net/*"))
	for _, dir := range interfaces {
		address := fileio.Text(dir, "bonding_slave/perm_hwaddr")
		if address == "" && fileio.Text(dir, "addr_assign_type") == "0" {
			address = fileio.Text(dir, "address")
		}
		mac, err := net.ParseMAC(address)
		device, linkErr := filepath.EvalSymlinks(filepath.Join(dir, "device"))
		switch {
		case err != nil || linkErr != nil || strings.Trim(address, "0:") == "":
		case strings.Contains(strings.TrimPrefix(device, root), "/usb"):
			pluggable = append(pluggable, mac.String())
		default:
			builtIn = append(builtIn, mac.String())
		}
	}
	slices.Sort(builtIn)
	slices.Sort(pluggable)
	return append(builtIn, pluggable...)
}
