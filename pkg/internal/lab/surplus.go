package lab

import (
	"context"
	"errors"

	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/cluster/removal"
	"imgbuild/pkg/internal/vm"
	"imgbuild/pkg/nodeconfig"
)

// surplus returns the workers beyond the wanted number, the last one first.
func (l *Lab) surplus(existing map[string]vm.Machine) (workers []vm.Machine) {
	for number := MaxWorkers; number > l.state.Workers; number-- {
		if m, there := existing[l.machinePlan(nodeconfig.Worker, number).Name]; there {
			workers = append(workers, m)
		}
	}
	return workers
}

func cannotDrain(name string, cause error) error {
	return problem.Errorf("%s cannot be drained, as %w", name, cause).WithRemedy("bring the lab up with all its workers first")
}

// checkSurplus names all that would be lost with the surplus workers.
func (l *Lab) checkSurplus(ctx context.Context, existing map[string]vm.Machine) error {
	workers := l.surplus(existing)
	if len(workers) == 0 {
		return nil
	}
	if err := l.writeKubeconfig(existing); err != nil {
		return err
	}
	kube, _, err := l.askAPI(ctx, existing)
	if err != nil {
		return cannotDrain(workers[0].Name, err)
	}
	for _, m := range workers {
		err = errors.Join(err, removal.Removal{Node: m.Name, Allow: l.Allow}.Check(ctx, kube))
	}
	return err
}

// retireWorkers removes the surplus workers, and frees the name of each worker that has no machine.
func (l *Lab) retireWorkers(ctx context.Context, existing map[string]vm.Machine) error {
	kube, nodes, apiErr := l.askAPI(ctx, existing)
	for _, m := range l.surplus(existing) {
		if apiErr != nil {
			return cannotDrain(m.Name, apiErr)
		}
		l.say("%s: draining and removing it", m.Name)
		removal := removal.Removal{
			Node: m.Name, Allow: l.Allow, Drain: m.Running && kubeclient.IsReady(nodes[m.Name]), Timeout: removal.DrainTimeout,
			Waiting: func(blocker string) { l.say("%s: %s", m.Name, blocker) },
		}
		if err := removal.Run(ctx, kube, func() error { return l.provider.Remove(ctx, m.Name) }); err != nil {
			return err
		}
	}
	for number := 1; number <= MaxWorkers && apiErr == nil; number++ {
		name := l.machinePlan(nodeconfig.Worker, number).Name
		if _, there := existing[name]; !there && (number <= l.state.Workers || nodes[name].Name != "") {
			if err := removal.Forget(ctx, kube, name); err != nil {
				return err
			}
		}
	}
	return nil
}
