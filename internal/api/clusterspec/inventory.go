package clusterspec

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/google/uuid"

	"imgbuild/pkg/nodeconfig"
)

// Inventory is the machines that the user has listed. No two rows share a name, a serial
// number, a MAC, a TPM or an address.
type Inventory []Row

// Row is one machine. A row with no Serial, MAC or TPM is for the machine that was given
// its Name by other means.
type Row struct {
	Name   string          `json:"name"`
	Role   nodeconfig.Role `json:"role"`
	Serial string          `json:"serial,omitempty"`
	// MAC is in lower case, with colons.
	MAC string `json:"mac,omitempty"`
	// TPM is the ID of an endorsement key. With one, the row is for no machine that does not prove to have it.
	TPM    string             `json:"tpm,omitempty"`
	Labels map[string]string  `json:"labels,omitempty"`
	Taints []nodeconfig.Taint `json:"taints,omitempty"`
	// Address is the node's own, which it holds beside any that DHCP gives. One that was
	// written without a prefix length is a single-address prefix.
	Address netip.Prefix `json:"address,omitzero"`
	// Pool picks a kubelet config. Empty means the pool that is named after the role.
	Pool string `json:"pool,omitempty"`
}

// Hardware names a machine. Only TPM authenticates one. Placeholders are left out.
type Hardware struct {
	UUID   string   `json:"uuid,omitempty"`
	Serial string   `json:"serial,omitempty"`
	MACs   []string `json:"macs,omitempty"`
	// TPM is the ID of an endorsement key, and is set only once the machine has proven to have that.
	TPM string `json:"tpm,omitempty"`
}

// Match returns the row of a machine that calls itself name. A MAC goes before a serial number, because
// some firmware gives one serial number to many boards.
func (inventory Inventory) Match(hardware Hardware, name string) (Row, bool) {
	for _, matches := range []func(Row) bool{
		func(r Row) bool { return r.TPM != "" && r.TPM == hardware.TPM },
		func(r Row) bool { return r.TPM == "" && r.MAC != "" && slices.Contains(hardware.MACs, r.MAC) },
		func(r Row) bool { return r.TPM == "" && r.Serial != "" && strings.EqualFold(r.Serial, hardware.Serial) },
		func(r Row) bool { return r.Name == name && !r.HasHardware() },
	} {
		if i := slices.IndexFunc(inventory, matches); i >= 0 {
			return inventory[i], true
		}
	}
	return Row{}, false
}

// Named returns the row with that name.
func (inventory Inventory) Named(name string) (Row, bool) {
	if i := slices.IndexFunc(inventory, func(r Row) bool { return r.Name == name }); i >= 0 {
		return inventory[i], true
	}
	return Row{}, false
}

// ControlPlanes returns the control planes' rows in the order of their names, so that sorting the file
// does not change who founds the cluster. When there are several, each has an Address.
func (inventory Inventory) ControlPlanes() []Row {
	rows := slices.DeleteFunc(slices.Clone(inventory), func(r Row) bool { return r.Role != nodeconfig.ControlPlane })
	slices.SortFunc(rows, func(a, b Row) int { return cmp.Compare(a.Name, b.Name) })
	return rows
}

// HasHardware reports whether the row is tied to one machine.
func (r Row) HasHardware() bool { return r.IsKnownAtBoot() || r.TPM != "" }

// IsKnownAtBoot reports whether the machine's firmware says enough to find the row.
func (r Row) IsKnownAtBoot() bool { return r.Serial != "" || r.MAC != "" }

// Fits reports whether the row is for this hardware, or for any.
func (r Row) Fits(hardware Hardware) bool {
	_, matches := Inventory{r}.Match(hardware, r.Name)
	return matches
}

var placeholders = []string{
	"to be filled by o.e.m.", "default string", "not specified", "not applicable", "not available", "not settable",
	"none", "n/a", "na", "unknown", "invalid", "empty", "oem", "o.e.m.", "system serial number", "system product name",
	"system manufacturer", "system version", "base board serial number", "chassis serial number", "type2 - board serial number",
	"serial", "123456789", "0123456789", "1234567890",
}

// IsPlaceholder reports whether a firmware string, such as a serial number, is one that
// many machines share. Nodes leave those out, so no inventory row can match by one.
func IsPlaceholder(text string) bool {
	return text == "" || strings.Trim(text, text[:1]+"-. ") == "" || slices.Contains(placeholders, strings.ToLower(text))
}

// SwapByteOrder gives a UUID as firmware on the other side of SMBIOS 2.6 reports it.
func SwapByteOrder(text string) string {
	id, err := uuid.Parse(text)
	if err != nil {
		return text
	}
	slices.Reverse(id[0:4])
	slices.Reverse(id[4:6])
	slices.Reverse(id[6:8])
	return id.String()
}
