package fleet

import (
	"fmt"
	"maps"
	"slices"

	"imgbuild/internal/clusterspec"
	"imgbuild/internal/clusterstate"
)

// notes says what an edit will not do by itself.
func (e edit) notes() []string {
	var notes []string
	note := func(format string, args ...any) { notes = append(notes, plain(fmt.Sprintf(format, args...))) }
	for _, machine := range e.census.workers() {
		name := machine.Name
		was, row := e.census.rowOf(e.old.Inventory, machine), e.census.rowOf(e.next.Inventory, machine)
		_, nameListed := e.next.Inventory.Named(name)
		switch {
		case row.Name == was.Name:
		case row.Name == "" && nameListed:
			note("Row %s no longer fits the machine that has joined under that name. If you replace the machine, run 'imgbuild nodes readmit %[1]s --new-hardware'.", name)
		case row.Name == "":
			note("%s stays in the cluster without its row. 'imgbuild nodes revoke %[1]s' shuts it out.", name)
		case row.Name != name:
			note("The machine of row %s has joined as %s, and keeps that name. To rename it: revoke and readmit %[2]s, then re-image it.", row.Name, name)
		}
		if withheld := withheldLabels(row, machine); len(withheld) > 0 && !e.vouchesFor(machine) {
			note("%s gets %s only after 'imgbuild nodes approve %[1]s', as nobody has vouched for that machine.", name, list(withheld))
		}
	}
	if dropped := droppedObjects(e.old.Manifests, e.next.Manifests); len(dropped) > 0 {
		note("What leaves manifests/ stays in the cluster until you delete it with kubectl: %s.", some(dropped))
	}
	if !slices.EqualFunc(e.old.Inventory.ControlPlanes(), e.next.Inventory.ControlPlanes(), sameControlPlane) {
		note("Control-plane images carry the list of control planes: build or personalize them again before you start one.")
	}
	if e.old.Network.NoPlugin != e.next.Network.NoPlugin || e.old.Network.MTU != e.next.Network.MTU {
		note("Running pods keep their network until they are made again.")
	}
	if !maps.Equal(e.old.Pools, e.next.Pools) {
		note("Each node tries its pool's kubelet config by itself. 'imgbuild cluster status' shows any that rolled it back.")
	}
	return notes
}

func sameControlPlane(a, b clusterspec.Row) bool {
	return a.Name == b.Name && a.Serial == b.Serial && a.MAC == b.MAC && a.Address == b.Address
}

// vouchesFor reports whether the edit gives restricted labels to a row that the machine
// already has. The operator then knows which machine gets them, which is an approval.
func (e edit) vouchesFor(machine clusterstate.Machine) bool {
	was, row := e.census.rowOf(e.old.Inventory, machine), e.census.rowOf(e.next.Inventory, machine)
	return was.Name == row.Name && slices.ContainsFunc(withheldLabels(row, machine), func(key string) bool {
		value, had := was.Labels[key]
		return !had || value != row.Labels[key]
	})
}
