package pool

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/rand"
	k8swait "k8s.io/apimachinery/pkg/util/wait"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/cluster/removal"
	"imgbuild/pkg/internal/pool/poolfile"
	"imgbuild/pkg/internal/vm"
)

const (
	pollInterval = 2 * time.Second
	// outageTimeout is how long a wait bears an API server that does not answer.
	outageTimeout = 2 * time.Minute
)

// Options change what Apply does.
type Options struct {
	DryRun bool
	// Force goes on when most machines are failing, and replaces a machine that cannot be started.
	Force bool
	Allow removal.Allow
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
	return p.apply(ctx, r, options)
}

func (p *Pool) apply(ctx context.Context, r recipe, options Options) ([]Step, error) {
	members, err := p.observe(ctx, r)
	if err != nil {
		return nil, err
	}
	run := newRun(p, options)
	steps, err := run.plan(ctx, members)
	if err != nil {
		return nil, err
	}
	if options.DryRun {
		return steps, errors.Join(p.checkRoom(ctx, steps), run.problems(members))
	}
	if err := p.provider.Adopt(ctx); err != nil {
		p.say("notice: not every machine's tag could be given its UUID, so a clone of such a machine would stop this command: %v", err)
	}
	return p.converge(ctx, r, members, run)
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
		switch step.Action {
		case Create:
			more++
		case Remove:
			more--
		}
		peak = max(peak, more)
	}
	if !slices.ContainsFunc(steps, func(s Step) bool { return s.Action == Create }) {
		return nil
	}
	return p.provider.Check(ctx, slices.Repeat([]vm.Size{p.file.Size}, peak))
}

func (p *Pool) converge(ctx context.Context, r recipe, members []Member, run *run) (done []Step, err error) {
	shown := map[string]Health{}
	roomChecked := false
	for {
		steps, err := run.plan(ctx, members)
		if err != nil {
			return done, err
		}
		for _, m := range members {
			// Another try would most likely end alike, and this one is kept to be looked at.
			if m.Health == Failed && slices.ContainsFunc(done, func(s Step) bool { return s.Action == Create && s.Machine == m.Name }) {
				return done, problem.Errorf("the new machine %s has failed, as %s", m.Name, m.Reason).
					WithRemedy("see 'imgbuild nodes gather --pool'; the next apply replaces it")
			}
			if m.machine.New && m.hasNode {
				if err := p.provider.MarkJoined(ctx, m.Name); err != nil {
					return done, fmt.Errorf("cannot note in the tag of %s that it has joined: %w", m.Name, err)
				}
			}
			if was, known := shown[m.Name]; known && was != m.Health {
				p.say("%s is %s", m.Name, m.Health)
			}
			shown[m.Name] = m.Health
		}
		step := next(members, p.file.Replicas)
		// A lack of room for new machines must not keep the stopped ones off.
		if !roomChecked && step.Action != Start {
			if err := p.checkRoom(ctx, steps); err != nil {
				return done, err
			}
			roomChecked = true
		}
		switch step.Action {
		case "":
			if err := p.tidyCluster(ctx, members); err != nil {
				return done, err
			}
			return done, errors.Join(run.problems(members), p.provider.Prune(ctx, r.image.Image))
		case Create:
			step.Machine, err = p.create(ctx, r, step.Reason)
		case Start:
			run.start(ctx, members, step)
		case Remove:
			err = run.remove(ctx, members, step)
		case wait:
			time.Sleep(pollInterval)
		}
		if err != nil {
			return done, err
		} else if step.Action != wait {
			done = append(done, step)
		}
		if members, err = p.observeAgain(ctx, r); err != nil {
			return done, err
		}
	}
}

func (p *Pool) observeAgain(ctx context.Context, r recipe) ([]Member, error) {
	for start := time.Now(); ; time.Sleep(pollInterval) {
		members, err := p.observe(ctx, r)
		_, ambiguous := errors.AsType[*vm.AmbiguousError](err)
		if err == nil || ambiguous || ctx.Err() != nil || time.Since(start) > outageTimeout {
			return members, err
		}
	}
}

func (p *Pool) create(ctx context.Context, r recipe, reason string) (name string, err error) {
	name = p.owner.NodePrefix() + rand.String(5)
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
	if err != nil {
		// The token goes, unless enough of the machine was made for it to start later.
		if members, observeErr := p.observe(ctx, r); observeErr == nil {
			err = errors.Join(err, p.tidyCluster(ctx, members))
		}
	}
	return name, err
}

// Watch calls apply until ctx ends. It outlasts any failure, and says each once.
func Watch(ctx context.Context, interval time.Duration, apply func() error, log io.Writer) {
	var last string
	k8swait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := apply(); err == nil {
			last = ""
		} else if ctx.Err() == nil && err.Error() != last {
			last = err.Error()
			fmt.Fprintln(log, "imgbuild:", err)
		}
	}, interval)
}
