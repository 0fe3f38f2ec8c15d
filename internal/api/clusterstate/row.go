package clusterstate

import "imgbuild/internal/api/clusterspec"

// RowIn finds a joined machine's row, or returns the zero row. One that was renamed is found by
// its hardware, unless another machine has taken the new name.
func (m Machine) RowIn(inventory clusterspec.Inventory, taken func(name string) bool) clusterspec.Row {
	// Control planes and kubelets that came with a bare token have told no hardware.
	if row, found := inventory.Named(m.Name); found && row.Role == m.Role && (row.Fits(m.Hardware) || m.DeviceID == "" || m.AdmittedBy.Vouched()) {
		return row
	}
	if row, found := inventory.Match(m.Hardware, m.Name); found && row.Role == m.Role && !taken(row.Name) {
		return row
	}
	return clusterspec.Row{}
}
