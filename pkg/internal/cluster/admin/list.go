package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/pkg/nodeconfig"
)

// State is where a machine stands with the cluster.
type State string

// The states.
const (
	// Joined machines are Nodes.
	Joined State = "joined"
	// Admitted machines have a name, and are no Node yet.
	Admitted State = "admitted"
	Waiting  State = "waiting"
	// Approved machines are admitted when they next ask.
	Approved State = "approved"
	Revoked  State = "revoked"
	// Expected is a row whose machine has not been seen.
	Expected State = "expected"
	// Unknown machines have asked to boot from the network, and have no row.
	Unknown State = "unknown"
)

// Machine is a machine that the cluster knows of, in any way.
type Machine struct {
	Name  string          `json:"name"`
	State State           `json:"state"`
	Role  nodeconfig.Role `json:"role"`
	// ID names its device key.
	ID         string                 `json:"id,omitempty"`
	Hardware   clusterspec.Hardware   `json:"hardware,omitzero"`
	Address    string                 `json:"address,omitempty"`
	Live       bool                   `json:"live,omitempty"`
	AdmittedBy clusterstate.Admission `json:"admittedBy,omitempty"`
	FleetKeyID string                 `json:"fleetKeyID,omitempty"`
	// Since is when it was admitted, revoked or first seen waiting.
	Since    time.Time `json:"since,omitzero"`
	LastSeen time.Time `json:"lastSeen,omitzero"`
	// Reason says why it waits, or what else it needs from an operator.
	Reason string `json:"reason,omitempty"`
}

// Machines lists the machines in the order of their names.
func (f *Fleet) Machines(ctx context.Context) ([]Machine, error) {
	c, err := f.takeListing(ctx)
	if err != nil {
		return nil, err
	}
	for _, damage := range c.damaged {
		f.say("Skipped %s", damage)
	}
	if c.spec.unreadable != nil {
		f.say("Skipped the inventory: %v", c.spec.unreadable)
	}
	return c.listMachines(), nil
}

func (c listing) listMachines() []Machine {
	machines := c.listWaiting()
	seen := map[string]bool{}
	for _, waiting := range c.waiting {
		row, _ := c.spec.Inventory.Match(waiting.Hardware, waiting.Name)
		seen[row.Name] = true
	}
	for _, name := range c.names() {
		if !c.revoked(name) {
			machines = append(machines, c.describeHolder(name))
			seen[name], seen[c.rowOf(c.spec.Inventory, c.machines[name]).Name] = true, true
		}
	}
	for _, entry := range c.ledger.Entries {
		if entry.Node != "" && !entry.Lifted {
			machines = append(machines, Machine{Name: entry.Node, State: Revoked, Role: nodeconfig.Worker, ID: lastOf(entry.DeviceIDs),
				Hardware: entry.Hardware, Since: entry.Time}.plain())
			seen[entry.Node] = true
		}
	}
	for _, row := range c.spec.Inventory {
		if !seen[row.Name] {
			machines = append(machines, Machine{Name: row.Name, State: Expected, Role: row.Role, Address: addressIn(row),
				Hardware: clusterspec.Hardware{Serial: row.Serial, MACs: strings.Fields(row.MAC), TPM: row.TPM}}.plain())
		}
	}
	slices.SortFunc(machines, byName)
	return machines
}

func byName(a, b Machine) int {
	return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.State, b.State), cmp.Compare(a.ID, b.ID))
}

func (c listing) listWaiting() []Machine {
	admitted := map[string]bool{}
	for _, machine := range c.machines {
		admitted[machine.DeviceID] = true
	}
	machines := []Machine{}
	for _, w := range c.waiting {
		machine := Machine{Name: w.Name, State: Waiting, Role: nodeconfig.Worker, ID: w.DeviceID, Hardware: w.Hardware, Address: w.From,
			Live: w.Live, Since: w.FirstSeen, LastSeen: w.LastSeen, Reason: w.Reason}
		if w.ApprovedAs != "" {
			machine.Name, machine.State, machine.Reason = w.ApprovedAs, Approved, ""
		}
		if !admitted[w.DeviceID] { // The controller removes the record a moment after it admits.
			machines = append(machines, machine.plain())
		}
	}
	slices.SortFunc(machines, byName)
	return machines
}

func (c listing) describeHolder(name string) Machine {
	record := c.machines[name]
	machine := Machine{Name: name, State: Admitted, Role: c.role(name), ID: record.DeviceID, Hardware: record.Hardware, Live: record.Live,
		AdmittedBy: record.AdmittedBy, FleetKeyID: record.FleetKeyID, Since: record.Admitted}
	if node, registered := c.nodes[name]; registered {
		machine.State, machine.Address = Joined, addressOf(node)
	} else if record.From.IsValid() {
		machine.Address = record.From.String()
	}
	switch withheld := withheldLabels(c.rowOf(c.spec.Inventory, record), record); {
	case record.OpenTo(now()) != "":
		machine.Reason = "it is readmitted: " + describeReadmission(record)
	case len(withheld) > 0:
		machine.Reason = fmt.Sprintf("it gets %s only after 'imgbuild nodes approve %s'", list(withheld), name)
	case record.Readmit != "":
		machine.Reason = describeReadmission(record)
	}
	return machine.plain()
}

func (m Machine) plain() Machine {
	m.Name, m.ID, m.Address, m.Reason = plain(m.Name), plain(m.ID), plain(m.Address), plain(m.Reason)
	m.Hardware = clusterspec.Hardware{UUID: plain(m.Hardware.UUID), Serial: plain(m.Hardware.Serial), MACs: plainAll(m.Hardware.MACs), TPM: plain(m.Hardware.TPM)}
	return m
}

func describeHardware(hardware clusterspec.Hardware) string {
	var parts []string
	if hardware.Serial != "" {
		parts = append(parts, "serial "+hardware.Serial)
	}
	if len(hardware.MACs) > 0 {
		parts = append(parts, "MAC "+some(hardware.MACs))
	}
	if hardware.TPM != "" {
		parts = append(parts, "TPM "+hardware.TPM)
	}
	return plain(cmp.Or(list(parts), "hardware unknown"))
}

func lastOf(texts []string) string {
	if len(texts) == 0 {
		return ""
	}
	return texts[len(texts)-1]
}
