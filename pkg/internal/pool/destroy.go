package pool

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/cluster/removal"
	"imgbuild/pkg/internal/vm"
)

// Destroy removes all of the pool without draining, and returns how many machines it had. If it has any, confirm is
// asked first. An API server that does not answer is only noted.
func (p *Pool) Destroy(ctx context.Context, allow removal.Allow, confirm func(risk string) error) (int, error) {
	release, err := p.owner.Claim()
	if err != nil {
		return 0, err
	}
	defer release()
	machines, err := p.provider.Machines(ctx)
	if err != nil {
		return 0, err
	}
	if len(machines) > 0 {
		risk, err := p.describeRisk(ctx, machines, allow)
		if err != nil {
			return 0, err
		}
		if err := confirm(risk); err != nil {
			return 0, err
		}
	}
	if err := p.provider.Destroy(ctx); err != nil {
		return 0, problem.Errorf("%w", err).WithRemedy("run 'imgbuild pool destroy' again when that is repaired")
	}
	if p.api == nil {
		return len(machines), nil
	}
	if err := p.tidyCluster(ctx, nil); err != nil {
		p.say("notice: the pool's Nodes and tokens stay in the cluster until you run this again: %v", err)
	}
	return len(machines), nil
}

// describeRisk returns the question for the user, or an error that names what may not be lost.
func (p *Pool) describeRisk(ctx context.Context, machines []vm.Machine, allow removal.Allow) (string, error) {
	const unchecked = "\nThe cluster cannot be asked, so any pods and local volumes on them are lost unseen."
	var names []string
	for _, m := range machines {
		names = append(names, m.Name)
	}
	risk := fmt.Sprintf("These machines of the pool %s are deleted with their disks, without a drain: %s.",
		p.owner.Name, strings.Join(names, ", "))
	if p.api == nil {
		return risk + unchecked, nil
	}
	var losses error
	for _, m := range machines {
		err := removal.Removal{Node: m.Name, Allow: allow, MayHaveJoined: mayHaveJoined(m)}.Check(ctx, p.api.Kube())
		if _, isLoss := errors.AsType[*removal.LossError](err); err != nil && !isLoss {
			p.say("notice: the machines' pods and volumes could not be checked: %v", p.api.Explain(err))
			return risk + unchecked, losses
		}
		losses = errors.Join(losses, err)
	}
	return risk, losses
}
