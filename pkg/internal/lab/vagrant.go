package lab

import (
	"context"
	"slices"
	"time"

	"imgbuild/pkg/internal/vm"
	"imgbuild/pkg/internal/vm/libvirt"
)

// planVersion is read by Vagrantfiles that 'lab init' wrote long ago, so a plan only gains fields.
const planVersion = 1

// VagrantPlan is all that the Vagrantfile needs to define the machines.
type VagrantPlan struct {
	Version int    `json:"version"`
	URI     string `json:"uri"`
	KVM     bool   `json:"kvm"`
	// EmulatedCPU is the model to use without KVM.
	EmulatedCPU string           `json:"emulatedCPU"`
	Prefix      string           `json:"prefix"`
	Network     string           `json:"network"`
	Subnet      string           `json:"subnet"`
	StoragePool string           `json:"storagePool"`
	Machines    []VagrantMachine `json:"machines"`
}

// VagrantMachine is a machine in a VagrantPlan.
type VagrantMachine struct {
	Name    string `json:"name"`
	Box     string `json:"box"`
	BoxFile string `json:"boxFile"`
	MAC     string `json:"mac"`
	Tag     string `json:"tag"`
	vm.Size
	libvirt.Drives
}

// PrepareForVagrant makes all of the lab but its machines.
func (l *Lab) PrepareForVagrant(ctx context.Context, edit func(*Settings)) (VagrantPlan, error) {
	release, err := l.claim()
	if err != nil {
		return VagrantPlan{}, err
	}
	defer release()
	_, missing, err := l.prepare(ctx, func(s *Settings) error {
		edit(s)
		s.Provider = Vagrant
		return nil
	})
	if err != nil {
		return VagrantPlan{}, err
	}
	host := l.provider.(*libvirt.Host)
	for _, s := range missing {
		if _, err := host.MakeDrives(s.Spec); err != nil {
			return VagrantPlan{}, err
		}
	}
	plan := VagrantPlan{Version: planVersion, URI: l.state.URI, KVM: *l.state.KVM, EmulatedCPU: vm.EmulatedCPU,
		Prefix: l.owner.Prefix(), Network: l.owner.String(), Subnet: l.state.Subnet.String(), StoragePool: host.StoragePool()}
	for _, s := range l.wanted() {
		drives, err := host.FindDrives(s.Name)
		if err != nil {
			return VagrantPlan{}, err
		}
		plan.Machines = append(plan.Machines, VagrantMachine{Name: s.Name, Box: l.owner.Prefix() + s.Image.ID, BoxFile: s.Image.Path, MAC: s.MAC,
			Tag: l.owner.Tag(vm.Machine{Name: s.Name, Created: time.Now()}), Size: s.Size, Drives: drives})
	}
	return plan, nil
}

// AwaitVagrant waits for the nodes that Vagrant has started, unless a control plane is not among them.
func (l *Lab) AwaitVagrant(ctx context.Context, timeout time.Duration) error {
	if err := l.open(ctx); err != nil {
		return err
	}
	if err := l.adopt(ctx); err != nil {
		return err
	}
	existing, err := l.machines(ctx)
	if err != nil {
		return err
	}
	isOff := func(s machinePlan) bool { return !existing[s.Name].Running }
	if slices.ContainsFunc(l.plans(0), isOff) {
		l.say("Not waiting for nodes to be Ready, as a control plane is off.")
		return nil
	}
	return l.withEvidence(ctx, l.await(ctx, slices.DeleteFunc(l.wanted(), isOff), nil, timeout))
}

// DownIfEmpty takes the lab down once Vagrant has destroyed its last machine, and reports whether it is gone.
func (l *Lab) DownIfEmpty(ctx context.Context) (bool, error) {
	if err := l.load(); err != nil || !l.exists() {
		return err == nil, err
	}
	if err := l.connect(ctx, l.state.Provider); err != nil {
		return false, err
	}
	if existing, err := l.machines(ctx); err != nil || len(existing) > 0 {
		return false, err
	}
	_, err := l.Down(ctx, "")
	return err == nil, err
}
