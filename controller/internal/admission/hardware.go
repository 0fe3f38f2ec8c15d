package admission

import (
	"slices"
	"strings"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
)

// likeness is how much speaks for two reports being of one machine.
type likeness int

const (
	// different also covers reports that have nothing to compare.
	different likeness = iota
	// alike have one UUID and no MAC in common: new network cards, or firmware that repeats itself.
	alike
	same
)

// compareHardware takes no report for a machine that is known by its TPM.
func compareHardware(known, seen clusterspec.Hardware) likeness {
	switch known.TPM {
	case "":
		return compareReports(known, seen)
	case seen.TPM:
		return same
	}
	return different
}

func compareReports(a, b clusterspec.Hardware) likeness {
	a, b = withoutPlaceholders(a), withoutPlaceholders(b)
	uuids, serials := a.UUID != "" && b.UUID != "", a.Serial != "" && b.Serial != ""
	switch {
	case uuids && uuidKey(a.UUID) != uuidKey(b.UUID), serials && !strings.EqualFold(a.Serial, b.Serial):
		return different // A shared MAC is then a card that has moved.
	case slices.ContainsFunc(a.MACs, func(mac string) bool { return slices.Contains(b.MACs, mac) }):
		return same
	case (uuids || serials) && (len(a.MACs) == 0 || len(b.MACs) == 0):
		return same
	case uuids:
		return alike
	}
	return different
}

// HardwareKeys returns index keys. Reports that may be of one machine share at least one.
func HardwareKeys(hardware clusterspec.Hardware) []string {
	hardware = withoutPlaceholders(hardware)
	keys := hardware.MACs
	if hardware.UUID != "" {
		keys = append(keys, UUIDKey(hardware))
	}
	if hardware.Serial != "" {
		keys = append(keys, "serial "+strings.ToLower(hardware.Serial))
	}
	if hardware.TPM != "" {
		keys = append(keys, "tpm "+hardware.TPM)
	}
	return keys
}

// UUIDKey is the hardware key that stands for the UUID.
func UUIDKey(hardware clusterspec.Hardware) string { return "uuid " + uuidKey(hardware.UUID) }

// uuidKey is the same on both sides of SMBIOS 2.6, which changed the order of the bytes.
func uuidKey(text string) string {
	swapped := clusterspec.SwapByteOrder(text)
	return min(swapped, clusterspec.SwapByteOrder(swapped))
}

func withoutPlaceholders(hardware clusterspec.Hardware) clusterspec.Hardware {
	if clusterspec.IsPlaceholder(hardware.UUID) {
		hardware.UUID = ""
	}
	if clusterspec.IsPlaceholder(hardware.Serial) {
		hardware.Serial = ""
	}
	hardware.MACs = slices.DeleteFunc(slices.Clone(hardware.MACs), func(mac string) bool { return strings.Trim(mac, "0:") == "" })
	return hardware
}

func isBlank(hardware clusterspec.Hardware) bool { return len(HardwareKeys(hardware)) == 0 }

// isUnchanged is for two reports of one device, which may well be blank.
func isUnchanged(a, b clusterspec.Hardware) bool {
	return a.UUID == b.UUID && a.Serial == b.Serial && slices.Equal(a.MACs, b.MACs) && a.TPM == b.TPM
}

// RowOf returns the row under whose name a machine was admitted, if it has one.
func RowOf(inventory clusterspec.Inventory, record clusterstate.Machine) clusterspec.Row {
	if row, listed := inventory.Named(record.Name); listed && (row.Fits(record.Hardware) || row.TPM == "" && record.AdmittedBy.Vouched()) {
		return row
	}
	return clusterspec.Row{}
}
