package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

// Access decides which machines, keys and admins the cluster lets in.
type Access struct{ *Fleet }

// Access returns the part that decides which machines, keys and admins the cluster lets in.
func (f *Fleet) Access() Access { return Access{f} }

// Approve admits waiting machines, under name if that is not empty, and vouches for joined
// ones. It checks all before it changes any, and returns those that it has approved.
func (a Access) Approve(ctx context.Context, words []string, name string, confirm func(risk string) error) ([]Machine, error) {
	c, err := a.managedListing(ctx)
	if err != nil {
		return nil, err
	}
	chosen, err := c.chooseForApproval(words, name)
	if err != nil {
		return nil, err
	}
	if moved := c.ofOtherFounding(chosen); len(moved) > 0 {
		risk := some(moved) + " would leave another founding of this cluster, and lose all pods and emptyDir volumes. " +
			"'imgbuild cluster restore --backup latest' keeps them."
		if err := confirm(risk); err != nil {
			return nil, err
		}
	}
	for i, machine := range chosen {
		if machine.State == Approved {
			err = a.approveWaiting(ctx, machine)
		} else {
			err = a.vouch(ctx, c.machines[machine.Name])
		}
		if err != nil {
			return chosen[:i], err
		}
	}
	return chosen, nil
}

// chooseForApproval returns the machines as they will be once approved.
func (c listing) chooseForApproval(words []string, name string) (chosen []Machine, err error) {
	all := c.listMachines()
	var failures []error
	for _, word := range words {
		machine, err := c.chooseUnapproved(all, word)
		if err == nil && slices.ContainsFunc(chosen, func(m Machine) bool { return m.ID == machine.ID && (m.ID != "" || m.Name == machine.Name) }) {
			continue
		}
		if err == nil {
			machine, err = c.approved(machine, name, slices.Concat(all, chosen))
		}
		if err != nil {
			failures = append(failures, err)
			continue
		}
		chosen = append(chosen, machine)
	}
	return chosen, errors.Join(failures...)
}

// chooseUnapproved looks past the machines that an approval would not change, so that a
// re-imaged machine is not mistaken for its former self.
func (c listing) chooseUnapproved(all []Machine, word string) (Machine, error) {
	open := slices.DeleteFunc(slices.Clone(all), func(m Machine) bool {
		holder := m.State == Joined || m.State == Admitted
		return m.State == Revoked || m.State == Expected || holder && (m.AdmittedBy.Vouched() || c.machines[m.Name].OpenTo(now()) != "")
	})
	if slices.ContainsFunc(open, func(m Machine) bool { return m.answersTo(strings.ToLower(strings.TrimSpace(word))) }) {
		return choose(open, word)
	}
	return choose(all, word)
}

func (c listing) approved(machine Machine, name string, others []Machine) (Machine, error) {
	_, recorded := c.machines[machine.Name]
	switch holder := machine.State == Joined || machine.State == Admitted; {
	case machine.State == Revoked:
		return machine, errRevoked(machine.Name)
	case machine.Role == nodeconfig.ControlPlane:
		return machine, problem.New(machine.Name+" is a control plane", "it needs no approval, as it joins with the CA key")
	case machine.State == Expected:
		return machine, problem.New(machine.Name+" has not asked to join yet",
			fmt.Sprintf("switch it on and approve it then, or give it a token from 'imgbuild cluster token --name %s'", machine.Name))
	case holder && name != "" && name != machine.Name:
		return machine, problem.New(machine.Name+" has joined, and keeps its name", "leave out --name")
	case holder && !recorded:
		return machine, problem.New("the controller has no record of "+machine.Name+" yet", "try again in a minute")
	case holder && !machine.AdmittedBy.Vouched():
		machine.AdmittedBy, machine.Reason = clusterstate.ByApproval, ""
		return machine, nil
	case holder:
		return machine, nil
	}
	machine.Name, machine.State, machine.Reason = cmp.Or(name, machine.Name), Approved, ""
	if slices.ContainsFunc(others, func(m Machine) bool { return m.State == Approved && m.Name == machine.Name && m.ID != machine.ID }) {
		return machine, problem.New("another machine is approved as "+machine.Name, fmt.Sprintf("run 'imgbuild nodes approve %s --name OTHER'", Short(machine.ID)))
	}
	return machine, c.checkNameFor(machine)
}

// checkNameFor refuses an approval that the controller would not honour.
func (c listing) checkNameFor(machine Machine) error {
	name := machine.Name
	rename := fmt.Sprintf("run 'imgbuild nodes approve %s --name OTHER'", Short(machine.ID))
	row, listed := c.spec.Inventory.Named(name)
	record := c.machines[name]
	returning := shareAnything(record.Hardware, machine.Hardware)
	openTo := record.OpenTo(now())
	switch open := openTo == clusterstate.AnyHardware || openTo != "" && (returning || isBlank(record.Hardware)) || record.Live && returning; {
	case c.keptForControlPlane(name):
		return problem.New(name+" is a control plane's name", rename)
	case c.revoked(name):
		return problem.New("the name "+name+" is revoked", fmt.Sprintf("run 'imgbuild nodes readmit %s --new-hardware' first, or %s", name, rename))
	case listed && !row.Fits(machine.Hardware):
		return problem.New(fmt.Sprintf("the inventory gives the name %s to other hardware than this (%s)", name, describeHardware(machine.Hardware)),
			"correct that row and run 'imgbuild cluster apply', or "+rename)
	case c.holds(name) && !open && returning:
		return problem.New("the name "+name+" is taken, by what looks like the same hardware",
			fmt.Sprintf("if it was installed anew, run 'imgbuild nodes readmit %s' first; if not, %s", name, rename))
	case c.holds(name) && !open:
		return problem.New("the name "+name+" is taken",
			fmt.Sprintf("%s, or 'imgbuild nodes readmit %s --new-hardware' first if this machine replaces that one", rename, name))
	}
	return nil
}

func errRevoked(name string) error {
	return problem.New(name+" is revoked", fmt.Sprintf("'imgbuild nodes readmit %s' lets it back", name))
}

// shareAnything is a hint. The controller decides whether two reports are of one machine.
func shareAnything(a, b clusterspec.Hardware) bool {
	if a.TPM != "" {
		return a.TPM == b.TPM
	}
	return a.UUID != "" && a.UUID == b.UUID || a.Serial != "" && strings.EqualFold(a.Serial, b.Serial) ||
		slices.ContainsFunc(a.MACs, func(mac string) bool { return slices.Contains(b.MACs, mac) })
}

func isBlank(hardware clusterspec.Hardware) bool {
	return hardware.UUID == "" && hardware.Serial == "" && len(hardware.MACs) == 0 && hardware.TPM == ""
}

func errChanged(name string) error {
	return problem.New("the machine "+name+" has changed meanwhile", "see 'imgbuild nodes list', and run the command again")
}

func (a Access) approveWaiting(ctx context.Context, machine Machine) error {
	found, err := updateRecord(ctx, a.Fleet, clusterstate.WaitingName(machine.ID), func(waiting *clusterstate.Waiting) error {
		waiting.ApprovedAs = machine.Name
		return nil
	})
	if err == nil && !found {
		return errChanged(machine.Name)
	}
	return err
}

// vouch records that the operator has chosen the machine that was seen, and no successor.
func (a Access) vouch(ctx context.Context, seen clusterstate.Machine) error {
	found, err := updateRecord(ctx, a.Fleet, clusterstate.MachineName(seen.Name), func(record *clusterstate.Machine) error {
		if record.DeviceID != seen.DeviceID {
			return errChanged(seen.Name)
		}
		if !record.AdmittedBy.Vouched() {
			record.AdmittedBy = clusterstate.ByApproval
		}
		return nil
	})
	if err == nil && !found {
		return errChanged(seen.Name)
	}
	return err
}

// CheckTokenName refuses a name that no token can win, and warns of one that needs more than a token.
func (a Access) CheckTokenName(ctx context.Context, name string) error {
	c, err := a.managedListing(ctx)
	switch {
	case err != nil:
		return err
	case c.keptForControlPlane(name):
		return problem.New(name+" is a control plane's name, and control planes join with the CA key", "give the worker another name")
	case c.revoked(name):
		a.say("Warning: %s is revoked. The token works only after 'imgbuild nodes readmit %[1]s'.", name)
	case c.holds(name) && c.machines[name].OpenTo(now()) == "":
		a.say("Warning: the name %s is taken. The token works for a new installation only after 'imgbuild nodes readmit %[1]s'.", name)
	}
	return nil
}
