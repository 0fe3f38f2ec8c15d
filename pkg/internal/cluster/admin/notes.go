package admin

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
)

// notes says what an edit will not do by itself.
func (e edit) notes() []string {
	var notes []string
	note := func(format string, args ...any) { notes = append(notes, plain(fmt.Sprintf(format, args...))) }
	for _, machine := range e.listing.workers() {
		name := machine.Name
		was, row := e.listing.rowOf(e.old.Inventory, machine), e.listing.rowOf(e.next.Inventory, machine)
		_, nameListed := e.next.Inventory.Named(name)
		switch {
		case row.Name == was.Name:
		case row.Name == "" && nameListed:
			note("Row %s no longer fits the machine that has joined under that name. If you replace the machine, run 'imgbuild nodes readmit %[1]s --new-hardware'.", name)
		case row.Name == "":
			note("%s stays in the cluster without its row. To retire it, drain it before 'imgbuild nodes revoke %[1]s', which stops its pods.", name)
		case row.Name != name:
			note("The machine of row %s has joined as %s, and keeps that name. "+
				"To rename it: drain, revoke and readmit %[2]s, then re-image it, which erases its volumes.", row.Name, name)
		}
		if withheld := withheldLabels(row, machine); len(withheld) > 0 && !e.vouchesFor(machine) {
			note("%s gets %s only after 'imgbuild nodes approve %[1]s', as nobody has vouched for that machine.", name, list(withheld))
		}
	}
	if level := e.next.PodSecurity; level != "" && level != e.old.PodSecurity {
		note("Running pods stay, and new ones that break %s are refused. This lists them: "+
			"kubectl label --dry-run=server --overwrite namespace --all pod-security.kubernetes.io/enforce=%[1]s", level)
	}
	if !e.old.EnforcesPolicy() && e.next.EnforcesPolicy() {
		note("Every NetworkPolicy in the cluster is enforced from now on.")
	}
	if !slices.EqualFunc(e.old.Registries, e.next.Registries, func(a, b clusterspec.Registry) bool { return reflect.DeepEqual(a, b) }) {
		note("Each node restarts containerd if a registry's credentials change. Pods keep running.")
	}
	if e.old.Cluster.Endpoint != e.next.Cluster.Endpoint {
		note("Images, sticks and kubeconfigs have the old endpoint: make them again.")
	} else if !slices.EqualFunc(e.old.Inventory.ControlPlanes(), e.next.Inventory.ControlPlanes(), sameControlPlane) {
		note("Control-plane images carry the list of control planes: build or personalize them again before you start one.")
	}
	if jobs := changedJobs(e.old.Manifests, e.next.Manifests); len(jobs) > 0 {
		note("A Job runs once for each content, and a new run replaces the last, even if that is active: %s.", some(jobs))
	}
	if outdated := e.outdatedSetups(); len(outdated) > 0 {
		note("A machine takes its install_to and butane only when it is installed again: %s.", some(outdated))
	}
	if moved := e.movedNodes(); len(moved) > 0 {
		note("The kubelet restarts with another address, and open connections to the old one may break: %s.", some(moved))
	}
	if e.old.Network.NoPlugin && !e.next.Network.NoPlugin {
		note("Pods restart on the built-in network.")
	} else if e.old.Network.MTU != e.next.Network.MTU && !e.next.Network.NoPlugin {
		note("Running pods keep their MTU until they are made again.")
	}
	if len(e.etcd) == 1 && restartsAPIServer(e.old, e.next) {
		note("The only API server restarts, so the API is down for a moment. Pods keep running.")
	}
	if !maps.Equal(e.old.Pools, e.next.Pools) {
		note("One node first, and then waves of them: each restarts its kubelet to try its pool's config, and rolls back one that fails. Pods keep running.")
	}
	return notes
}

func restartsAPIServer(old, next clusterspec.Spec) bool {
	sameFlags := maps.Equal(old.APIServer.Args, next.APIServer.Args) && slices.Equal(old.APIServer.Mounts, next.APIServer.Mounts)
	return !sameFlags || old.CABundle != next.CABundle || old.PodSecurity != next.PodSecurity || old.AuditLog != next.AuditLog
}

func sameControlPlane(a, b clusterspec.Row) bool {
	return a.Name == b.Name && a.Serial == b.Serial && a.MAC == b.MAC && a.TPM == b.TPM && a.Address == b.Address
}

// vouchesFor reports whether the edit gives restricted labels to a row that the machine
// already has. The operator then knows which machine gets them, which is an approval.
func (e edit) vouchesFor(machine clusterstate.Machine) bool {
	was, row := e.listing.rowOf(e.old.Inventory, machine), e.listing.rowOf(e.next.Inventory, machine)
	return was.Name == row.Name && slices.ContainsFunc(withheldLabels(row, machine), func(key string) bool {
		value, had := was.Labels[key]
		return !had || value != row.Labels[key]
	})
}

// readmissionLife is how long a name stays open. A forgotten one must not go to a stranger months later.
const readmissionLife = 24 * time.Hour

// openName readmits a machine from now on, and reports whether its name was not open in that way before.
func openName(record *clusterstate.Machine, to clusterstate.Readmit) (changed bool) {
	changed = record.OpenTo(now()) != to
	record.Readmit, record.ReadmitExpires = to, now().Add(readmissionLife)
	return changed
}

// describeReadmission is for a record that has one, open or expired.
func describeReadmission(record clusterstate.Machine) string {
	end := record.ReadmitExpires.UTC().Format("2006-01-02 15:04 UTC")
	command, to := "imgbuild nodes readmit "+record.Name, "the same hardware"
	if record.Readmit == clusterstate.AnyHardware {
		command, to = command+" --new-hardware", "any machine"
	}
	switch {
	case record.OpenTo(now()) == "":
		return fmt.Sprintf("its readmission expired on %s: '%s' opens the name again", end, command)
	case record.ReadmitExpires.IsZero():
		return fmt.Sprintf("its name is open to %s, once, with no end: '%s' sets one", to, command)
	}
	return fmt.Sprintf("its name is open to %s, once, until %s", to, end)
}
