package pool

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/rand"

	"imgbuild/pkg/internal/machine"
	"imgbuild/pkg/internal/poolfile"
	"imgbuild/pkg/internal/retire"
)

const (
	pollInterval = 2 * time.Second
	// outagePatience is how long a wait bears an API server that does not answer.
	outagePatience = 2 * time.Minute
)

// Options change what Apply does.
type Options struct {
	DryRun bool
	// Force goes on when most machines are failing.
	Force bool
}

// Apply makes the pool as its file says, and returns the steps that it took or would take.
func (p *Pool) Apply(ctx context.Context, options Options) ([]Step, error) {
	if !options.DryRun {
		release, err := p.owner.Claim()
		if err != nil {
			return nil, err
		}
		defer release()
	}
	r, err := p.readRecipe(ctx)
	if err != nil {
		return nil, err
	}
	members, err := p.observe(ctx, r)
	if err == nil && !options.Force {
		err = checkMostWork(members, p.file.Replicas)
	}
	if err != nil {
		return nil, err
	}
	steps := foresee(members, p.file.Replicas)
	if err := p.checkRoom(ctx, steps); err != nil || options.DryRun {
		return steps, err
	}
	return p.converge(ctx, r, members, options)
}

func (p *Pool) observe(ctx context.Context, r recipe) ([]Member, error) {
	machines, err := p.provider.Machines(ctx)
	if err != nil {
		return nil, err
	}
	nodes, err := p.nodes(ctx)
	return p.members(machines, nodes, r.revision), err
}

// checkRoom asks for what the steps need at their peak, beyond the machines that run now.
func (p *Pool) checkRoom(ctx context.Context, steps []Step) error {
	var more, peak int
	for _, step := range steps {
		if step.Action == Create {
			more++
		} else if step.Reason != switchedOff {
			more--
		}
		peak = max(peak, more)
	}
	if !slices.ContainsFunc(steps, func(s Step) bool { return s.Action == Create }) {
		return nil
	}
	return p.provider.Check(ctx, slices.Repeat([]machine.Size{p.file.Size}, peak))
}

func (p *Pool) converge(ctx context.Context, r recipe, members []Member, options Options) (done []Step, err error) {
	shown := map[string]Health{}
	for {
		for _, m := range members {
			// Another try would most likely end alike, and this one is kept to be looked at.
			if m.Health == Failed && slices.ContainsFunc(done, func(s Step) bool { return s.Action == Create && s.Machine == m.Name }) {
				return done, fmt.Errorf("the new machine %s has failed, as %s: see 'imgbuild nodes gather --pool'; the next apply replaces it", m.Name, m.Reason)
			}
			if was, known := shown[m.Name]; known && was != m.Health {
				p.say("%s is %s", m.Name, m.Health)
			}
			shown[m.Name] = m.Health
		}
		step := next(members, p.file.Replicas)
		switch step.Action {
		case "":
			if err := p.tidyCluster(ctx, members); err != nil {
				return done, err
			}
			return done, p.provider.Prune(ctx, r.image.Image)
		case Create:
			step.Machine, err = p.create(ctx, r, step.Reason)
		case Remove:
			err = p.remove(ctx, step)
		case wait:
			time.Sleep(pollInterval)
		}
		if err != nil {
			return done, err
		} else if step.Action != wait {
			done = append(done, step)
		}
		if members, err = p.observeAgain(ctx, r); err == nil && !options.Force {
			err = checkMostWork(members, p.file.Replicas)
		}
		if err != nil {
			return done, err
		}
	}
}

func (p *Pool) observeAgain(ctx context.Context, r recipe) ([]Member, error) {
	for start := time.Now(); ; time.Sleep(pollInterval) {
		if members, err := p.observe(ctx, r); err == nil || ctx.Err() != nil || time.Since(start) > outagePatience {
			return members, err
		}
	}
}

func (p *Pool) create(ctx context.Context, r recipe, reason string) (name string, err error) {
	name = p.nodePrefix() + rand.String(5)
	p.say("Making %s, as %s", name, reason)
	// It is good for this name and for the first machine that shows it. The hour is for uploading the image.
	token, err := p.api.CreateToken(ctx, poolfile.Duration(p.file.Timeouts.Join)+time.Hour, name)
	if err != nil {
		return name, err
	}
	spec, err := r.machine(name, p.file.Size, token.Kubeconfig)
	if err == nil {
		err = p.provider.Create(ctx, spec)
	}
	return name, err
}

func (p *Pool) remove(ctx context.Context, step Step) error {
	name := step.Machine
	p.say("Removing %s, as %s", name, step.Reason)
	if step.Drain {
		err := retire.Drain(ctx, p.api.Kube(), name, poolfile.Duration(p.file.Timeouts.Drain), func(why string) { p.say("Draining %s: %s", name, why) })
		if err != nil {
			return p.api.Explain(err)
		}
	}
	// The machine goes first, or its kubelet would register again.
	if err := p.provider.Remove(ctx, name); err != nil {
		return err
	}
	return p.api.Explain(retire.Forget(ctx, p.api.Kube(), name))
}
