package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"imgbuild/firstboot/internal/backoff"
	"imgbuild/firstboot/internal/kubelet"
)

const (
	// steadyTicks is how many checks in a row a kubelet must pass. Its health port opens some
	// seconds before the last of its parts has started.
	steadyTicks = 15
	// trialTicks bounds a trial.
	trialTicks = 120

	poolSubject = "kubelet config"
)

// followPool brings the kubelet to its pool's config, and returns why that is not in force.
func (a *agent) followPool(ctx context.Context, name string) error {
	wanted := a.member.settings.Pools[name]
	var err error
	switch {
	case wanted == a.pool.Good:
		return nil
	case wanted == "":
		err = a.pool.Pass("")
	case a.pool.Objection(wanted) == "":
		a.report.Notice(poolSubject, fmt.Errorf("that of the pool %s is on trial", name))
		err = a.tryPoolConfig(ctx, wanted)
	}
	if ctx.Err() != nil {
		return ctx.Err() // The next agent finds the trial's drop-in, and restarts the kubelet without it.
	}
	// This is also what rolls a failed one back.
	if err = errors.Join(err, a.runKubelet(ctx, a.member.identity.Access.Server)); err != nil {
		return err
	}
	if objection := a.pool.Objection(wanted); objection != "" {
		return fmt.Errorf("pools/%s.yaml was rolled back, so correct it and run 'imgbuild cluster apply': %s", name, objection)
	}
	return nil
}

// tryPoolConfig runs the kubelet with a config, and records the verdict.
func (a *agent) tryPoolConfig(ctx context.Context, config string) error {
	if err := a.pool.Begin(config); err != nil {
		return err
	}
	a.kubelet.onTrial = config
	defer func() { a.kubelet.onTrial = "" }()
	began := time.Now()
	if err := a.runKubelet(ctx, a.member.identity.Access.Server); err != nil {
		return err
	}
	fault := a.awaitSteadyKubelet(ctx)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case fault == nil:
		return a.pool.Pass(config)
	}
	log, _ := a.host.Run(ctx, "journalctl", "--unit", kubelet.Unit, "--since", fmt.Sprintf("@%d", began.Unix()),
		"--lines", "500", "--output", "cat", "--no-pager") // Without it, the fault alone must do.
	return a.pool.Fail(config, fmt.Sprintf("%v: %s", fault, cmp.Or(kubelet.LastError(log), "see 'journalctl -u kubelet'")))
}

// awaitSteadyKubelet forgives one exit, which may have another cause than the config.
func (a *agent) awaitSteadyKubelet(ctx context.Context) error {
	var steady int
	before, _ := a.host.Restarts(ctx, kubelet.Unit) // If systemd does not answer, the checks fail too.
	restarts := before
	fault := errors.New("it never answered")
	// A kubelet that hangs makes each check slow, so the clock bounds the trial too.
	limit := time.Now().Add(trialTicks * max(a.tick, time.Second))
	for check := 0; check < trialTicks && time.Now().Before(limit) && backoff.Sleep(ctx, a.tick); check++ {
		count, err := a.host.Restarts(ctx, kubelet.Unit)
		active, stateErr := a.host.ActiveState(ctx, kubelet.Unit)
		switch err = cmp.Or(err, stateErr); {
		case err != nil:
		case count > before+1, count > before && active != "active":
			return errors.New("the kubelet keeps exiting")
		case count != restarts, active != "active":
			restarts, err = count, errors.New("it has exited")
		default:
			err = kubelet.CheckHealth(ctx, a.root)
		}
		if steady++; err != nil {
			steady, fault = 0, err
		} else if steady == steadyTicks {
			return nil
		}
	}
	return fmt.Errorf("the kubelet did not become healthy (%w)", fault)
}
