package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/internal/sys/backoff"
)

const (
	// steadyChecks is how many checks in a row a kubelet must pass. Its health port opens some
	// seconds before the last of its parts has started.
	steadyChecks  = 15
	checkInterval = time.Second
	trialTimeout  = 2 * time.Minute

	// PoolSubject names the notice about the pool's config.
	PoolSubject = "kubelet config"
)

// FollowPool brings the kubelet to its pool's config, and returns why that is not in force.
func (m *Manager) FollowPool(ctx context.Context, server, name, wanted string) error {
	var err error
	switch {
	case wanted == m.pool.Good:
		return nil
	case wanted == "":
		err = m.pool.Pass("")
	case m.pool.Objection(wanted) == "":
		m.Node.Report.Notice(PoolSubject, fmt.Errorf("that of the pool %s is on trial", name))
		err = m.tryPoolConfig(ctx, server, wanted)
	}
	if ctx.Err() != nil {
		return ctx.Err() // The next agent finds the trial's drop-in, and restarts the kubelet without it.
	}
	// This is also what rolls a failed one back.
	if err = errors.Join(err, m.Run(ctx, server)); err != nil {
		return err
	}
	if objection := m.pool.Objection(wanted); objection != "" {
		return fmt.Errorf("pools/%s.yaml was rolled back, so correct it and run 'imgbuild cluster apply': %s", name, objection)
	}
	return nil
}

// tryPoolConfig runs the kubelet with a config, and records the verdict.
func (m *Manager) tryPoolConfig(ctx context.Context, server, config string) error {
	if err := m.pool.Begin(config); err != nil {
		return err
	}
	m.onTrial = config
	defer func() { m.onTrial = "" }()
	began := time.Now()
	if err := m.Run(ctx, server); err != nil {
		return err
	}
	fault := m.awaitSteadyKubelet(ctx)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case fault == nil:
		return m.pool.Pass(config)
	}
	log, _ := m.Host.Run(ctx, "journalctl", "--unit", kubelet.Unit, "--since", fmt.Sprintf("@%d", began.Unix()),
		"--lines", "500", "--output", "cat", "--no-pager") // Without it, the fault alone must do.
	return m.pool.Fail(config, fmt.Sprintf("%v: %s", fault, cmp.Or(kubelet.LastError(log), "see 'journalctl -u kubelet'")))
}

// awaitSteadyKubelet forgives one exit, which may have another cause than the config.
func (m *Manager) awaitSteadyKubelet(ctx context.Context) error {
	var steady int
	before, _ := m.Host.Restarts(ctx, kubelet.Unit) // If systemd does not answer, the checks fail too.
	restarts := before
	fault := errors.New("it never answered")
	for start := time.Now(); time.Since(start) < trialTimeout && backoff.Sleep(ctx, checkInterval); {
		count, err := m.Host.Restarts(ctx, kubelet.Unit)
		active, stateErr := m.Host.ActiveState(ctx, kubelet.Unit)
		switch err = cmp.Or(err, stateErr); {
		case err != nil:
		case count > before+1, count > before && active != "active":
			return errors.New("the kubelet keeps exiting")
		case count != restarts, active != "active":
			restarts, err = count, errors.New("it has exited")
		default:
			err = kubelet.CheckHealth(ctx, m.Node.Root)
		}
		steady++
		if err != nil {
			steady, fault = 0, err
		} else if steady == steadyChecks {
			return nil
		}
	}
	return fmt.Errorf("the kubelet did not become healthy (%w)", fault)
}
