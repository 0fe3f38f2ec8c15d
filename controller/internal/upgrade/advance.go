// Package upgrade carries out a Rollout: control planes one at a time, a canary, then the other workers
// in waves. A rollback takes the workers first.
//
// Every decision is a change of the one record, so controllers on several machines agree, and one
// that reboots in the middle goes on from there. What a Node is told follows from the record alone.
package upgrade

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/pkg/nodeconfig"
)

// standing is what the controller sees of a node.
type standing struct {
	ready, controlPlane bool
	report              clusterstate.NodeRelease
	// drained says that no pod has to leave, and otherwise blocker says which does.
	drained bool
	blocker string
}

// progress is one step of a Rollout.
type progress struct {
	clusterstate.Rollout
	nodes map[string]standing
	now   time.Time
}

// advance returns the Rollout as it should be now. nodes has every Node, by name.
func advance(r clusterstate.Rollout, nodes map[string]standing, now time.Time) clusterstate.Rollout {
	p := progress{r, nodes, now.UTC().Truncate(time.Second)}
	p.Nodes, p.Waits = slices.Clone(r.Nodes), ""
	for i := range p.Nodes {
		p.follow(&p.Nodes[i])
	}
	if p.Halted != "" {
		for i := range p.Nodes {
			if step := p.Nodes[i].Step; step == clusterstate.StepDownload || step == clusterstate.StepDrain {
				p.putBack(&p.Nodes[i])
			}
		}
	} else if p.Moving() == 0 {
		p.startNext()
	}
	return p.Rollout
}

func (p *progress) enter(turn *clusterstate.Turn, step clusterstate.Step) {
	turn.Step, turn.Since, turn.Note = step, p.now, ""
}

func (p *progress) putBack(turn *clusterstate.Turn) {
	*turn = clusterstate.Turn{Name: turn.Name, Role: turn.Role, Target: turn.Target}
}

// follow moves a turn on by what its node reports.
func (p *progress) follow(turn *clusterstate.Turn) {
	node, exists := p.nodes[turn.Name]
	report, late := node.report, p.now.Sub(turn.Since) > p.Timeout
	if report.Order != p.ID && report.Phase != clusterstate.PhaseOnTrial && report.Phase != clusterstate.PhaseMigrating {
		report.Phase, report.Problem = "", "" // They are about something else.
	}
	switch {
	case turn.Step == clusterstate.StepDone || turn.Step == clusterstate.StepGone:
	case !exists:
		p.enter(turn, clusterstate.StepGone)
	case node.ready && report.Phase == "" && p.hasArrived(*turn, report):
		p.enter(turn, clusterstate.StepDone)
	case !turn.Step.Moving():
	case report.Phase == clusterstate.PhaseFailed || report.Fixed != "":
		p.fail(turn, cmp.Or(report.Fixed, report.Problem))
	case turn.Step == clusterstate.StepReboot && late:
		p.fail(turn, fmt.Sprintf("it was not Ready on %s within %s%s", p.Targets[turn.Target], p.Timeout, because(report.Problem)))
	case turn.Step == clusterstate.StepReboot:
		turn.Note = cmp.Or(report.Problem, notes[report.Phase])
	case !node.ready: // It was switched off, and gets another turn when it is back.
		p.putBack(turn)
	case turn.Step == clusterstate.StepDownload:
		p.followDownload(turn, report, late)
	case node.drained:
		p.enter(turn, clusterstate.StepReboot)
	case late:
		p.fail(turn, fmt.Sprintf("it did not drain in %s%s: make room for its pods elsewhere, or loosen their disruption budget", p.Timeout, because(node.blocker)))
	default:
		turn.Note = node.blocker
	}
}

var notes = map[clusterstate.Phase]string{
	clusterstate.PhaseOnTrial: "the new release is on trial", clusterstate.PhaseMigrating: "kubeadm makes its static pods anew",
}

func because(cause string) string {
	if cause == "" {
		return ""
	}
	return " (" + cause + ")"
}

// hasArrived holds too for a node that a stick has taken further meanwhile.
func (p *progress) hasArrived(turn clusterstate.Turn, report clusterstate.NodeRelease) bool {
	target := p.Targets[turn.Target]
	return report.Running.Commit == target.Commit || !p.Rollback && report.Running.Sequence > target.Sequence
}

// followDownload lets a slow link take any time. Only being stuck counts against the timeout.
func (p *progress) followDownload(turn *clusterstate.Turn, report clusterstate.NodeRelease, late bool) {
	note := report.Problem
	if report.Phase != clusterstate.PhaseDownloading {
		note = cmp.Or(notes[report.Phase], "its agent has yet to answer")
	}
	switch {
	case report.Phase == clusterstate.PhaseDownloaded:
		p.enter(turn, clusterstate.StepDrain)
	case turn.Note == "" && note != "":
		turn.Since, turn.Note = p.now, note
	case late && note != "":
		p.fail(turn, fmt.Sprintf("its download was stuck for %s%s", p.Timeout, because(note)))
	default:
		turn.Note = note
	}
}

func (p *progress) fail(turn *clusterstate.Turn, reason string) {
	p.enter(turn, clusterstate.StepFailed)
	turn.Note = fmt.Sprintf("%.400s", reason)
	switch failures := p.Count(clusterstate.StepFailed); {
	case p.Halted != "":
	case turn.Role == nodeconfig.ControlPlane:
		p.Halted = fmt.Sprintf("the control plane %s failed: %s", turn.Name, turn.Note)
	case turn.Canary:
		p.Halted = fmt.Sprintf("the canary %s failed: %s", turn.Name, turn.Note)
	case failures >= p.MaxFailures:
		p.Halted = fmt.Sprintf("%s failed, which makes %d: %s", turn.Name, failures, turn.Note)
	}
}

// startNext runs between waves. Version skew puts all of one role before any of the other.
func (p *progress) startNext() {
	controlPlanes, workers := p.left(nodeconfig.ControlPlane), p.left(nodeconfig.Worker)
	switch {
	case len(workers) > 0 && (p.Rollback || len(controlPlanes) == 0):
		p.startWorkers(workers)
		// A control plane goes back only within a minor version, so it need not wait for a worker that is off.
		if p.Moving() == 0 && len(controlPlanes) > 0 {
			p.startControlPlane(controlPlanes[0])
		}
	case len(controlPlanes) > 0:
		p.startControlPlane(controlPlanes[0])
	}
}

func (p *progress) left(role nodeconfig.Role) (turns []*clusterstate.Turn) {
	for i, turn := range p.Nodes {
		if turn.Role == role && turn.Step == clusterstate.StepPending {
			turns = append(turns, &p.Nodes[i])
		}
	}
	return turns
}

func (p *progress) start(turns ...*clusterstate.Turn) {
	var wave int
	for _, turn := range p.Nodes {
		wave = max(wave, turn.Wave)
	}
	for _, turn := range turns {
		p.enter(turn, clusterstate.StepDownload)
		turn.Wave = wave + 1
	}
}

// startControlPlane wants all of them up, since each is a vote in etcd. The node itself asks etcd.
func (p *progress) startControlPlane(turn *clusterstate.Turn) {
	var down []string
	for name, node := range p.nodes {
		if (node.controlPlane || name == turn.Name) && !node.ready {
			down = append(down, name)
		}
	}
	if len(down) > 0 {
		p.Waits = fmt.Sprintf("the control plane %s is not Ready", slices.Min(down))
		return
	}
	p.start(turn)
}

// startWorkers passes over those that are off. Each target has a canary of its own.
func (p *progress) startWorkers(left []*clusterstate.Turn) {
	left = slices.DeleteFunc(left, func(turn *clusterstate.Turn) bool { return !p.nodes[turn.Name].ready })
	proven := map[int]bool{}
	for _, turn := range p.Nodes {
		proven[turn.Target] = proven[turn.Target] || turn.Canary && turn.Step == clusterstate.StepDone
	}
	if i := slices.IndexFunc(left, func(turn *clusterstate.Turn) bool { return !proven[turn.Target] }); i >= 0 && !p.Rollback {
		p.start(left[i])
		left[i].Canary = true
		return
	}
	p.start(left[:min(len(left), p.Wave)]...)
}
