package clusterstate

import (
	"testing"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/pkg/nodeconfig"
)

func TestRowIn(t *testing.T) {
	inventory := clusterspec.Inventory{
		{Name: "db", Role: nodeconfig.Worker, Serial: "A"},
		{Name: "renamed", Role: nodeconfig.Worker, Serial: "B"},
		{Name: "cp", Role: nodeconfig.ControlPlane, Serial: "C"},
	}
	for _, test := range []struct{ name, serial, want string }{
		{"db", "A", "db"},
		{"db", "other", ""}, // it had the name before the row was written
		{"twin", "A", ""},   // firmware gave it the serial number of db
		{"old", "B", "renamed"},
		{"cp", "C", ""},
	} {
		machine := Machine{Name: test.name, Role: nodeconfig.Worker, DeviceID: "d", AdmittedBy: ByFleetKey,
			Hardware: clusterspec.Hardware{Serial: test.serial}}
		if row := machine.RowIn(inventory, func(name string) bool { return name == "db" }); row.Name != test.want {
			t.Errorf("%s with the serial number %s has the row %q, want %q", test.name, test.serial, row.Name, test.want)
		}
	}
}
