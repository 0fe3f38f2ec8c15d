package lab

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"time"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/vm"
	"imgbuild/pkg/internal/vm/libvirt"
	"imgbuild/pkg/internal/vm/local"
)

// Up makes the lab as edit leaves its settings, and returns once every node is Ready.
func (l *Lab) Up(ctx context.Context, edit func(*Settings), timeout time.Duration) error {
	release, err := l.claim()
	if err != nil {
		return err
	}
	defer release()
	existing, missing, err := l.prepare(ctx, func(s *Settings) error {
		edit(s)
		if s.Provider == Vagrant {
			return problem.New("Vagrant starts the machines of such a lab",
				"run 'vagrant up', where 'imgbuild lab init' has written a Vagrantfile")
		}
		return nil
	})
	if err != nil {
		return err
	}
	started, err := l.startMachines(ctx, existing, missing)
	if err == nil {
		err = l.await(ctx, l.wanted(), started, timeout)
	}
	if err == nil && l.state.Cluster != "" {
		err = runSite(ctx, l.api, l.path(clusterDir), l.progress, timeout)
	}
	return l.withEvidence(ctx, err)
}

// Scale is Up for a lab that exists.
func (l *Lab) Scale(ctx context.Context, workers int, timeout time.Duration) error {
	if err := l.mustExist(); err != nil {
		return err
	}
	return l.Up(ctx, func(s *Settings) { s.Workers = workers }, timeout)
}

// claim keeps other commands from changing the lab, and reads it.
func (l *Lab) claim() (release func(), err error) {
	if release, err = l.owner.Claim(); err != nil {
		return nil, err
	}
	if err := l.load(); err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// prepare does all but make and start machines. It returns those that are there, and the plans
// of the missing ones with their configs.
func (l *Lab) prepare(ctx context.Context, edit func(*Settings) error) (existing map[string]vm.Machine, missing []machinePlan, err error) {
	if err := l.takeSettings(edit); err != nil {
		return nil, nil, err
	}
	given, err := l.checkFiles()
	if err != nil {
		return nil, nil, err
	}
	if existing, err = l.preflight(ctx); err != nil {
		return nil, nil, err
	}
	if err := l.checkArches(given); err != nil {
		return nil, nil, err
	}
	// This comes before the settings are stored, so that a refusal leaves the lab as it was.
	if err := l.checkSurplus(ctx, existing); err != nil {
		return nil, nil, err
	}
	if err := l.adopt(ctx); err != nil {
		return nil, nil, err
	}
	for _, step := range []func() error{
		l.store, l.makeKeys, func() error { return l.makeImages(ctx, given) }, func() error { return l.chooseAccelerator(ctx) },
	} {
		if err := step(); err != nil {
			return nil, nil, err
		}
	}
	missing = slices.DeleteFunc(l.wanted(), func(s machinePlan) bool { return existing[s.Name].Name != "" })
	if err := l.withConfigs(missing); err != nil {
		return nil, nil, err
	}
	var everyPlan []vm.Spec
	for _, s := range l.plans(MaxWorkers) {
		everyPlan = append(everyPlan, s.Spec)
	}
	if err := l.provider.Connect(ctx, l.state.Subnet, everyPlan); err != nil {
		return nil, nil, err
	}
	// Making the network may have stopped machines that had lost theirs.
	before := existing
	if existing, err = l.machines(ctx); err != nil {
		return nil, nil, err
	}
	for _, s := range l.plans(MaxWorkers) {
		if before[s.Name].Running && !existing[s.Name].Running {
			l.say("%s: switched off, as the lab's network had to be made again", s.Name)
		}
	}
	if err := l.writeKubeconfig(existing); err != nil {
		return nil, nil, err
	}
	return existing, missing, l.retireWorkers(ctx, existing)
}

func (l *Lab) takeSettings(edit func(*Settings) error) error {
	next := l.state.Settings
	if !l.exists() {
		next = Defaults()
	}
	if err := edit(&next); err != nil {
		return err
	}
	if next.usesLibvirt() {
		next.URI = libvirt.URI(next.URI)
	}
	if err := next.Check(); err != nil {
		return err
	}
	switch {
	case len(l.state.Copies) > 0:
		if err := l.state.checkChange(next, l.owner.Name); err != nil {
			return err
		}
		l.say("The lab %s exists, and keeps the images that it was made with.", l.owner.Name)
	case l.exists(): // It came no further than its images, so nothing is lost.
		l.state = state{}
		if err := l.removeFolder(); err != nil {
			return err
		}
	}
	l.state.Settings = next
	return nil
}

// preflight names what the host lacks, before anything is made.
func (l *Lab) preflight(ctx context.Context) (map[string]vm.Machine, error) {
	if _, err := exec.LookPath("ssh"); err != nil {
		l.say("notice: ssh is not installed, so 'lab ssh' will not work and 'lab gather' will get no journals: install openssh-client")
	}
	if err := l.connect(ctx, l.state.Provider); err != nil {
		return nil, err
	}
	existing, err := l.machines(ctx)
	if err != nil {
		return nil, err
	}
	if len(existing) > 0 && !l.exists() {
		return nil, problem.Errorf("the lab %s has machines, but its folder with their keys is gone", l.owner.Name).
			WithRemedy("run 'imgbuild lab down --name %s' first", l.owner.Name)
	}
	var starting []vm.Size
	for _, s := range l.wanted() {
		if !existing[s.Name].Running {
			starting = append(starting, s.Size)
		}
	}
	return existing, l.provider.Check(ctx, starting)
}

func (l *Lab) store() error {
	if !l.state.Subnet.IsValid() {
		return l.chooseSubnet()
	}
	return l.save()
}

func (l *Lab) chooseAccelerator(ctx context.Context) error {
	if l.state.KVM != nil || l.state.Provider == Namespace {
		return nil
	}
	works := l.state.Accelerator == KVM
	if l.state.Accelerator == Auto {
		if host, ok := l.provider.(*libvirt.Host); ok {
			works = host.KVMWorks(ctx)
		} else {
			works = local.KVMWorks(ctx)
		}
		if !works {
			l.say("notice: KVM does not work here, so the machines are emulated and take minutes to start")
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	l.state.KVM = &works
	if err := l.save(); err != nil {
		return err
	}
	return l.connect(ctx, l.state.Provider)
}

// startMachines returns when each was switched on, for those that were off.
func (l *Lab) startMachines(ctx context.Context, existing map[string]vm.Machine, missing []machinePlan) (map[string]time.Time, error) {
	started := map[string]time.Time{}
	for _, s := range l.wanted() {
		var err error
		if i := slices.IndexFunc(missing, func(m machinePlan) bool { return m.Name == s.Name }); i >= 0 {
			l.say("%s: making it", s.Name)
			err = l.provider.Create(ctx, missing[i].Spec)
		} else if !existing[s.Name].Running {
			l.say("%s: switching it on", s.Name)
			started[s.Name] = time.Now()
			err = l.provider.Start(ctx, s.Name)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", s.Name, err)
		}
	}
	return started, nil
}
