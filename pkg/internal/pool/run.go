package pool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/cluster/removal"
	"imgbuild/pkg/internal/pool/poolfile"
)

const (
	// maxStarts is how often one apply starts a machine that stops again.
	maxStarts = 3
	// enoughRenewals of a Lease take longer than a kubelet that has just started needs to write its Node's status.
	enoughRenewals = 4
)

// run is what one apply has learned about the machines, by their names.
type run struct {
	pool    *Pool
	options Options
	starts  map[string]start
	// losses holds the result of each removal's check.
	losses map[string]error
}

// start is this run's last try to start a machine.
type start struct {
	count int
	at    time.Time
	// heartbeat is the Node's from before the start.
	heartbeat time.Time
	// lease is the last renewal that was seen, and renewals counts those since the start.
	lease    time.Time
	renewals int
	err      error
}

func newRun(pool *Pool, options Options) *run {
	return &run{pool: pool, options: options, starts: map[string]start{}, losses: map[string]error{}}
}

// plan adds what the run knows to members, and returns the steps that are left. It checks every removal before the
// first step, so that no machine is made in place of one that has to stay.
func (r *run) plan(ctx context.Context, members []Member) ([]Step, error) {
	replicas := r.pool.file.Replicas
	for i := range members {
		r.annotate(ctx, &members[i])
	}
	starting := slices.ContainsFunc(members, func(m Member) bool { return m.restarting || m.Health == Stopped && !m.kept })
	if !starting && !r.options.Force {
		if err := checkMostWork(members, replicas); err != nil {
			return nil, errors.Join(err, r.problems(members))
		}
	}
	for {
		steps := foresee(members, replicas)
		refused, err := r.checkRemovals(ctx, members, steps)
		if err != nil || refused == "" {
			return steps, err
		}
		m := find(members, refused)
		// A machine that holds data is still started.
		if m.Health == Stopped {
			return steps, nil
		}
		m.kept = true
	}
}

func find(members []Member, name string) *Member {
	return &members[slices.IndexFunc(members, func(m Member) bool { return m.Name == name })]
}

func (r *run) annotate(ctx context.Context, m *Member) {
	last, started := r.starts[m.Name]
	switch {
	case !started:
	case m.Health == Stopped:
		if cause := r.cannotRun(m.Name); cause != nil && r.options.Force {
			m.Health, m.Reason = Failed, cause.Error()
		} else {
			m.kept = cause != nil
		}
	case time.Since(last.at) > poolfile.Duration(r.pool.file.Timeouts.Unready):
	case m.Health != Ready || !r.hasReported(ctx, *m):
		m.Health, m.restarting = Starting, true
	}
}

// cannotRun returns why a stopped machine is not started again, or nil.
func (r *run) cannotRun(name string) error {
	switch last := r.starts[name]; {
	case last.err != nil:
		return fmt.Errorf("it cannot be started (%w)", last.err)
	case last.count >= maxStarts:
		return errors.New("it stops again after each start")
	}
	return nil
}

// hasReported tells a status from after the start from an old one, since a Node stays Ready for a while after its
// machine has stopped. A kubelet that was only suspended may not write its status for minutes, but renews its Lease.
func (r *run) hasReported(ctx context.Context, m Member) bool {
	last := r.starts[m.Name]
	if !m.heartbeat.Equal(last.heartbeat) || last.renewals >= enoughRenewals {
		return true
	}
	if lease := r.leaseTime(ctx, m.Name); lease.After(last.lease) {
		last.lease = lease
		last.renewals++
		r.starts[m.Name] = last
	}
	return false
}

// leaseTime is zero if the Lease cannot be read.
func (r *run) leaseTime(ctx context.Context, name string) time.Time {
	lease, err := r.pool.api.Kube().Leases(corev1.NamespaceNodeLease).Get(ctx, name, metav1.GetOptions{})
	if err != nil || lease.Spec.RenewTime == nil {
		return time.Time{}
	}
	return lease.Spec.RenewTime.Time
}

// checkRemovals returns the first machine that the steps would remove and that has to stay, or "".
func (r *run) checkRemovals(ctx context.Context, members []Member, steps []Step) (string, error) {
	for _, step := range steps {
		if step.Action != Remove || step.Machine == "" {
			continue
		}
		loss, checked := r.losses[step.Machine]
		if !checked {
			loss = r.removal(members, step).Check(ctx, r.pool.api.Kube())
			if _, isLoss := errors.AsType[*removal.LossError](loss); loss != nil && !isLoss {
				return "", r.pool.api.Explain(loss)
			}
			r.losses[step.Machine] = loss
		}
		if loss != nil {
			return step.Machine, nil //nolint:nilerr // a loss is the answer, and r.losses has it
		}
	}
	return "", nil
}

// problems says why machines are left as they are.
func (r *run) problems(members []Member) (all error) {
	for _, m := range members {
		if cause := r.cannotRun(m.Name); cause != nil && m.Health == Stopped {
			all = errors.Join(all, problem.Errorf("%s is kept, and %w", m.Name, cause).WithRemedy("repair that, or give --force to replace it"))
		}
		if loss := r.losses[m.Name]; loss != nil && m.Health == Failed {
			all = errors.Join(all, fmt.Errorf("%s has failed, as %s", m.Name, m.Reason))
		}
		all = errors.Join(all, r.losses[m.Name])
	}
	return all
}

// start does not fail, since the other machines may still start. The next plan deals with this one.
func (r *run) start(ctx context.Context, members []Member, step Step) {
	name := step.Machine
	r.pool.say("Starting %s, as %s", name, step.Reason)
	this := start{count: r.starts[name].count + 1, heartbeat: find(members, name).heartbeat, lease: r.leaseTime(ctx, name)}
	this.err = r.pool.provider.Start(ctx, name)
	this.at = time.Now()
	r.starts[name] = this
}

func (r *run) removal(members []Member, step Step) removal.Removal {
	m := find(members, step.Machine)
	return removal.Removal{
		Node: step.Machine, Allow: r.options.Allow, Failed: m.Health == Failed, MayHaveJoined: mayHaveJoined(m.machine),
		Drain: step.Drain, Timeout: poolfile.Duration(r.pool.file.Timeouts.Drain),
		Waiting: func(blocker string) { r.pool.say("Draining %s: %s", step.Machine, blocker) },
	}
}

func (r *run) remove(ctx context.Context, members []Member, step Step) error {
	p := r.pool
	p.say("Removing %s, as %s", step.Machine, step.Reason)
	var providerErr error
	err := r.removal(members, step).Run(ctx, p.api.Kube(), func() error {
		providerErr = p.provider.Remove(ctx, step.Machine)
		return providerErr
	})
	if providerErr != nil {
		return err
	}
	return p.api.Explain(err)
}
