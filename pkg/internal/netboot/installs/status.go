package installs

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"imgbuild/pkg/nodeconfig"
)

// Status is the whole fleet at one moment.
type Status struct {
	Version int       `json:"version"`
	Time    time.Time `json:"time"`
	// Stages counts the listed machines, and Unknown the others.
	Stages  map[Stage]int `json:"stages"`
	Unknown int           `json:"unknown"`
	Wave    int           `json:"wave"`
	// Failures count towards a pause.
	Failures       int    `json:"failures"`
	Paused         bool   `json:"paused"`
	APIError       string `json:"apiError,omitempty"`
	InventoryError string `json:"inventoryError,omitempty"`
	// NextStep is what the operator has to do while the API does not answer, or what the rollout waits for.
	NextStep string    `json:"nextStep,omitempty"`
	Machines []Machine `json:"machines"`
}

// Machine has no Name and no Role if it is not in the inventory.
type Machine struct {
	Name    string          `json:"name,omitempty"`
	Role    nodeconfig.Role `json:"role,omitempty"`
	Stage   Stage           `json:"stage"`
	Since   time.Time       `json:"since"`
	Message string          `json:"message,omitempty"`
	MAC     string          `json:"mac,omitempty"`
	Serial  string          `json:"serial,omitempty"`
	Address string          `json:"address,omitempty"`
	// RowAddress is the one in the inventory, and Address the one that it was last seen at.
	RowAddress string `json:"rowAddress,omitempty"`
	Model      string `json:"model,omitempty"`
	// Installed machines are sent to their disks.
	Installed bool `json:"installed,omitempty"`
	// Fingerprints wait for approval.
	Fingerprints []string `json:"fingerprints,omitempty"`
}

// Status lists the machines by name, and then the unknown ones by MAC.
func (r *Rollout) Status() Status {
	status := r.collect()
	slices.SortFunc(status.Machines, func(a, b Machine) int {
		return cmp.Or(cmp.Compare(cmp.Or(a.Name, "~"), cmp.Or(b.Name, "~")), cmp.Compare(a.MAC, b.MAC))
	})
	if status.APIError != "" {
		status.NextStep = nextStep(status.Machines)
	}
	return status
}

func (r *Rollout) collect() Status {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	second := func(t time.Time) time.Time { return t.UTC().Truncate(time.Second) }
	status := Status{Version: 1, Time: second(r.now()), Stages: map[Stage]int{}, Unknown: len(r.unknownMachines), Wave: r.wave,
		Failures: r.count().blamed, Paused: r.paused(), APIError: r.apiError, InventoryError: r.inventoryError,
		Machines: make([]Machine, 0, len(r.entries)+len(r.unknownMachines))}
	for _, stage := range Stages {
		status.Stages[stage] = 0
	}
	for name, entry := range r.entries {
		rec := r.records[name]
		m := Machine{Name: name, Role: entry.Role, Stage: rec.Stage, Since: second(rec.Since), Message: rec.Message,
			MAC: entry.MAC, Serial: entry.Serial, Address: rec.Address, Model: rec.Model, Installed: rec.Installed}
		if entry.Address.IsValid() {
			m.RowAddress = entry.Address.Addr().String()
		}
		if rec.Stage == Expected {
			m.Message = cmp.Or(entry.Blocker, m.Message)
		}
		m.Fingerprints = slices.Sorted(maps.Keys(rec.claimants))
		status.Stages[rec.Stage]++
		status.Machines = append(status.Machines, m)
	}
	for mac, s := range r.unknownMachines {
		status.Machines = append(status.Machines,
			Machine{Stage: Seen, Since: second(s.Since), Message: s.Message, MAC: mac, Serial: s.Serial, Address: s.Address, Model: s.Model})
	}
	return status
}

// nextStep goes by the control planes, for a cluster whose API does not answer.
func nextStep(machines []Machine) string {
	first := map[Stage]Machine{}
	var off []string
	for _, m := range slices.Backward(machines) {
		if m.Role == nodeconfig.ControlPlane {
			first[m.Stage] = m
		}
		if m.Role == nodeconfig.ControlPlane && m.Stage == Expected {
			off = slices.Insert(off, 0, m.Name)
		}
	}
	busy := cmp.Or(first[Seen].Name, first[Booting].Name, first[Installing].Name, first[Joining].Name)
	switch waiting := first[Waiting]; {
	case len(first) == 0:
		return "Start the cluster's control plane, or give it a row in the inventory. Workers wait for it."
	case first[Ready].Name+first[NotReady].Name != "":
		return "Check that " + cmp.Or(first[Ready].Name, first[NotReady].Name) + " is on, and that this computer reaches it. Workers wait for the cluster's API."
	case len(waiting.Fingerprints) > 0:
		return "Compare the fingerprint on the console of " + waiting.Name + ", and give it to 'imgbuild nodes approve'."
	case first[Failed].Name != "":
		return "See to " + first[Failed].Name + ", which has failed: " + first[Failed].Message
	case first[Expected].Message != "":
		return "See to " + first[Expected].Name + ": " + first[Expected].Message
	case len(off) > 0:
		return "Switch on " + strings.Join(off, ", ") + ", set to boot from the network. Workers wait for the control plane."
	}
	return "Wait for " + cmp.Or(busy, first[Waiting].Name) + " to start the cluster. Workers follow by themselves."
}
