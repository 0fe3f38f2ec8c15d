package clusterdir

import (
	"maps"
	"strconv"
	"strings"

	"imgbuild/pkg/internal/cluster/inventory"
)

// setupColumns returns the value of clusterspec.Spec.Setups.
func setupColumns(file inventory.File) map[string]map[string]string {
	if len(file.Rows) == 0 {
		return nil
	}
	setups := map[string]map[string]string{}
	for _, machine := range file.Machines() {
		network := machine.Network
		columns := map[string]string{
			"gateway":    network.Gateway,
			"dns":        strings.Join(network.DNS, " "),
			"bond":       strings.Join(network.Bond, " "),
			"bond_mode":  network.BondMode,
			"install_to": machine.InstallTo,
			"butane":     strings.Join(machine.Butane, ", "),
		}
		if network.VLAN != 0 {
			columns["vlan"] = strconv.Itoa(network.VLAN)
		}
		if machine.Diskless {
			columns["install_to"] = "none"
		}
		maps.DeleteFunc(columns, func(_, text string) bool { return text == "" })
		if len(columns) > 0 {
			setups[machine.Name] = columns
		}
	}
	return setups
}
