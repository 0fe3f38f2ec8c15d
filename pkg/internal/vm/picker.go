package vm

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// maxVMName is vSphere's limit.
const maxVMName = 80

// The names that labs and pools give. Clones are often named like their original, with something added.
var (
	labMachine = regexp.MustCompile(`^(cp|worker)-[0-9]+$`)
	poolSuffix = regexp.MustCompile(`^[a-z0-9]{5}$`)
	poolImage  = regexp.MustCompile(`^image\.[0-9a-f]{12}$`)
)

// NodePrefix starts the names of a pool's nodes.
func (o Owner) NodePrefix() string { return o.Name + "-" + o.ID + "-" }

// VMName returns the name of a machine's VM. Where that would be too long, it leaves out the pool's name the second time.
func (o Owner) VMName(machine string) string {
	if name := o.Prefix() + machine; len(name) <= maxVMName {
		return name
	}
	return o.Prefix() + strings.TrimPrefix(machine, o.NodePrefix())
}

// machineName is the reverse of VMName. It returns "" for a name that the owner would not give.
func (o Owner) machineName(vm string) string {
	name, found := strings.CutPrefix(vm, o.Prefix())
	suffix := strings.TrimPrefix(name, o.NodePrefix())
	switch {
	case !found:
		return ""
	case o.Kind == "lab" && labMachine.MatchString(name), o.Kind == "pool" && poolImage.MatchString(name):
		return name
	case o.Kind == "pool" && poolSuffix.MatchString(suffix):
		return o.NodePrefix() + suffix
	}
	return ""
}

// VM is what a provider says about one of all its virtual machines.
type VM struct{ Name, Description, UUID string }

// Picker picks an owner's machines out of a provider's VMs.
type Picker struct {
	Owner Owner
	// seen holds the VM of each machine's name.
	seen map[string]VM
	err  error
}

// Add reports whether a VM is the owner's: by its tag, or without one by its name. A tag that names another
// VM's UUID was copied with a clone, and does not count.
func (r *Picker) Add(vm VM) (Machine, bool) {
	m, tagged := r.Owner.Owns(vm.Description)
	named := r.Owner.machineName(vm.Name)
	copied := m.UUID != "" && m.UUID != vm.UUID
	switch {
	case copied && named == m.Name:
		r.fail("the VM %q (UUID %s) has the name and the tag of a VM with the UUID %s, so nothing is changed: if it is a copy, rename it; "+
			"if it was restored in that one's place, delete 'uuid=%[3]s' from the tag in its description", vm.Name, vm.UUID, m.UUID)
		return Machine{}, false
	case copied, !tagged && named == "":
		return Machine{}, false
	case !tagged:
		m.Name = named
	}
	if other, found := r.seen[m.Name]; found {
		r.fail("the VMs %q (UUID %s) and %q (UUID %s) both claim to be %s, so nothing is changed: "+
			"delete the tag %s... from the description of the copy, and give it a name of its own",
			other.Name, other.UUID, vm.Name, vm.UUID, m.Name, tagPrefix)
	}
	if r.seen == nil {
		r.seen = map[string]VM{}
	}
	r.seen[m.Name] = vm
	return m, true
}

func (r *Picker) fail(format string, args ...any) {
	r.err = errors.Join(r.err, &AmbiguousError{fmt.Sprintf(format, args...)})
}

// Err is not nil if it is unclear which VM is a machine. Then no VM may be changed.
func (r *Picker) Err() error { return r.err }

// AmbiguousError says that only the user can tell a machine from its copy.
type AmbiguousError struct{ text string }

func (e *AmbiguousError) Error() string { return e.text }
