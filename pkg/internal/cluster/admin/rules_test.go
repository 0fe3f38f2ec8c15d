package admin

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/label"
	"imgbuild/pkg/nodeconfig"
)

const restrictedLabel = "node-role.kubernetes.io/storage"

func controlPlaneRow(name, address string) clusterspec.Row {
	row := clusterspec.Row{Name: name, Role: nodeconfig.ControlPlane}
	row.Address, _ = netip.ParsePrefix(address) // Empty gives none.
	return row
}

func workerRow(name, serial string, labels ...string) clusterspec.Row {
	row := clusterspec.Row{Name: name, Role: nodeconfig.Worker, Serial: serial, Labels: map[string]string{}}
	for _, key := range labels {
		row.Labels[key] = ""
	}
	return row
}

func fleetWorker(name, id, serial string) clusterstate.Machine {
	return clusterstate.Machine{Name: name, Role: nodeconfig.Worker, DeviceID: id,
		Hardware: clusterspec.Hardware{Serial: serial}, AdmittedBy: clusterstate.ByFleetKey}
}

func listingOf(machines ...clusterstate.Machine) listing {
	c := listing{machines: map[string]clusterstate.Machine{}, nodes: map[string]corev1.Node{}}
	for _, machine := range machines {
		c.machines[machine.Name] = machine
		c.nodes[machine.Name] = corev1.Node{Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}}
	}
	return c
}

// wantSaid checks that text has the phrase, or is empty if the phrase is.
func wantSaid(t *testing.T, text, phrase string) {
	t.Helper()
	if !strings.Contains(text, phrase) || phrase == "" && text != "" {
		t.Errorf("got %q, want %q", text, phrase)
	}
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func TestWhichEditsOfTheInventoryAreRefused(t *testing.T) {
	type rows = clusterspec.Inventory
	a, b, c := controlPlaneRow("a", "192.0.2.1/24"), controlPlaneRow("b", "192.0.2.2/24"), controlPlaneRow("c", "192.0.2.3/24")
	d := controlPlaneRow("d", "192.0.2.4/24")
	promoted := d
	promoted.Serial = "S1"
	lone, three := []string{"a"}, []string{"a", "b", "c"}
	for name, test := range map[string]struct {
		old, next rows
		etcd      []string
		refusal   string
	}{
		"a lone one without a row":       {nil, rows{workerRow("w2", "S2")}, lone, ""},
		"a lone one gets a row":          {nil, rows{a}, lone, ""},
		"a lone one drops a bare row":    {rows{controlPlaneRow("a", "")}, nil, lone, ""},
		"a lone one drops its address":   {rows{a}, nil, lone, "give it a row named a"},
		"a lone one is listed as worker": {nil, rows{workerRow("a", "")}, lone, "its role cannot change"},
		"growing":                        {nil, rows{a, b, c}, lone, ""},
		"growing without the first":      {nil, rows{b, c, d}, lone, "give it a row named a"},
		"a member is dropped":            {rows{a, b, c}, rows{a, b, d}, three, "remove-member c"},
		"a removed member is dropped":    {rows{a, b, c}, rows{a, b, d}, three[:2], ""},
		"a member moves":                 {rows{a, b, c}, rows{a, b, controlPlaneRow("c", "192.0.2.9/24")}, three, ""},
		"a member drops its address":     {rows{a, b, c}, rows{a, b, controlPlaneRow("c", "")}, three, "knows it by 192.0.2.3"},
		"a removed member moves":         {rows{a, b, c}, rows{a, b, controlPlaneRow("c", "192.0.2.9/24")}, three[:2], ""},
		"a member's prefix changes":      {rows{a, b, c}, rows{a, b, controlPlaneRow("c", "192.0.2.3/25")}, three, ""},
		"a member becomes a worker":      {rows{a, b, c}, rows{a, b, d, workerRow("c", "")}, three, "remove-member c"},
		"a worker's name is promoted":    {nil, rows{a, b, controlPlaneRow("w1", "192.0.2.9/24")}, lone, "node w1: it has joined as a worker"},
		"a worker's box is promoted":     {nil, rows{a, b, promoted}, lone, "node w1: it has joined as a worker"},
	} {
		t.Run(name, func(t *testing.T) {
			e := edit{old: clusterspec.Spec{Inventory: test.old}, next: clusterspec.Spec{Inventory: test.next},
				listing: listingOf(fleetWorker("w1", "1111", "S1")), etcd: test.etcd}
			wantSaid(t, errorText(e.refusals().Err()), test.refusal)
		})
	}
}

func TestTheBuiltInNetworkReturnsOnlyWhereNoOtherRuns(t *testing.T) {
	e := edit{old: clusterspec.Spec{Network: clusterspec.Network{NoPlugin: true}}, listing: listingOf(fleetWorker("w1", "1111", "S1"))}
	wantSaid(t, errorText(e.refusals().Err()), "another pod network runs on w1")
	e.listing.nodes["w1"] = corev1.Node{}
	wantSaid(t, errorText(e.refusals().Err()), "")
}

func TestWhatAnEditOfAJoinedWorkersRowDoes(t *testing.T) {
	type rows = clusterspec.Inventory
	listed, restricted := rows{workerRow("w1", "S1")}, rows{workerRow("w1", "S1", restrictedLabel)}
	for name, test := range map[string]struct {
		old, next rows
		note      string
		vouches   bool
	}{
		"a plain label":                      {listed, rows{workerRow("w1", "S1", "rack", label.WorkerRole)}, "", false},
		"a restricted label on its row":      {listed, restricted, "", true},
		"a restricted label on a new row":    {nil, restricted, "nodes approve w1", false},
		"the same row applied again":         {restricted, restricted, "nodes approve w1", false},
		"another row is pointed at its box":  {rows{workerRow("w1", "S9")}, restricted, "nodes approve w1", false},
		"its row is renamed":                 {listed, rows{workerRow("db", "S1")}, "has joined as w1, and keeps that name", false},
		"its row is pointed at another box":  {listed, rows{workerRow("w1", "S9", restrictedLabel)}, "readmit w1 --new-hardware", false},
		"its row is removed":                 {listed, nil, "w1 stays in the cluster", false},
		"the list of control planes changes": {nil, rows{controlPlaneRow("a", "")}, "build or personalize them again", false},
	} {
		t.Run(name, func(t *testing.T) {
			machine := fleetWorker("w1", "1111", "S1")
			e := edit{old: clusterspec.Spec{Inventory: test.old}, next: clusterspec.Spec{Inventory: test.next}, listing: listingOf(machine)}
			wantSaid(t, strings.Join(e.notes(), "\n"), test.note)
			if e.vouchesFor(machine) != test.vouches {
				t.Errorf("that the edit approves the machine should be %v", test.vouches)
			}
		})
	}
}

func TestReadmittingAReplacementLeavesTheFirstMachineOut(t *testing.T) {
	subject := clusterstate.Subject{Node: "w1"}
	stolen := lifted(revocationOf(fleetWorker("w1", "stolen", "S1"), subject, clusterstate.Revocation{}), true)
	second := revocationOf(fleetWorker("w1", "second", "S2"), subject, stolen)
	if !slices.Equal(second.DeviceIDs, []string{"stolen", "second"}) || second.Hardware.Serial != "S2" || second.Lifted {
		t.Errorf("the second revocation is %+v", second)
	}
	for _, entry := range []clusterstate.Revocation{second, revocationOf(clusterstate.Machine{}, subject, stolen)} {
		if back := lifted(entry, false); !slices.Equal(back.DeviceIDs, []string{"stolen"}) || !back.Lifted {
			t.Errorf("the readmission is %+v", back)
		}
	}
}
