package upgrade

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/release"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/upgrade/publish"
	"imgbuild/pkg/nodeconfig"
)

// Choice says which nodes move, where to, and how many at a time.
type Choice struct {
	// Release is the release to go to, or to leave. 0 means the newest.
	Release int
	// Role and Nodes narrow the plan, and Skip takes nodes out of it.
	Role        nodeconfig.Role
	Nodes, Skip []string
	Canary      string
	// Wave is a count of workers, or a percentage of them such as "10%".
	Wave  string
	Retry bool
}

// Plan is a rollout that has not begun.
type Plan struct {
	Release  int  `json:"release"`
	Rollback bool `json:"rollback,omitempty"`
	// Moves are in the order of their turns.
	Moves []Move `json:"moves"`
	// Current names the nodes that are there already.
	Current []string  `json:"current"`
	LeftOut []LeftOut `json:"leftOut"`
	Changes []Change  `json:"changes"`
	// Download is the download size of all nodes together, in bytes.
	Download int64 `json:"download"`
	Wave     int   `json:"wave"`
	// Path is the way from where the control planes are to the newest Kubernetes.
	Path []Step `json:"path,omitempty"`

	retry bool
}

// Move is one node's move to a release.
type Move struct {
	Node string          `json:"node"`
	Role nodeconfig.Role `json:"role"`
	// Wave counts from 1. It is 0 for a worker that is off, and takes its turn when it is back.
	Wave     int        `json:"wave"`
	Canary   bool       `json:"canary,omitempty"`
	From     release.OS `json:"from"`
	To       release.OS `json:"to"`
	Download int64      `json:"download"`
	// Whole says that no delta fits, so that Download is the most that it fetches.
	Whole bool `json:"whole,omitempty"`

	ready bool
}

// LeftOut is a node that cannot move.
type LeftOut struct {
	Node   string `json:"node"`
	Reason string `json:"reason"`
}

// Plan returns the way to a release of the repository. Its error lists all that forbids it.
func (c *Cluster) Plan(ctx context.Context, repo release.Source, choice Choice) (Plan, error) {
	index, sequence, err := publish.IndexAsOf(ctx, repo, choice.Release)
	if err != nil {
		return Plan{}, err
	}
	plan, err := c.plan(Plan{Release: sequence}, choice, func(n node) (Move, error) { return moveUp(n, index, sequence, choice.Retry) })
	if err == nil {
		plan.Changes = changesOf(ctx, repo, plan.Moves)
	}
	return plan, err
}

// errCurrent is for a node with nothing to do. A stop forbids the whole plan, and any other error leaves its node out.
var errCurrent = errors.New("it is there already")

type stop struct{ error }

func (c *Cluster) plan(p Plan, choice Choice, moveOf func(node) (Move, error)) (Plan, error) {
	if err := c.checkNames(choice); err != nil {
		return p, err
	}
	p.Moves, p.Current, p.LeftOut, p.Changes, p.retry = []Move{}, []string{}, []LeftOut{}, []Change{}, choice.Retry
	var stopped []LeftOut
	for _, n := range c.nodes {
		if choice.Role != "" && n.role != choice.Role || len(choice.Nodes) > 0 && !slices.Contains(choice.Nodes, n.name) || slices.Contains(choice.Skip, n.name) {
			continue
		}
		move, err := Move{}, errors.New(n.report.Fixed)
		if n.report.Fixed == "" {
			move, err = moveOf(n)
		}
		switch _, stops := errors.AsType[stop](err); {
		case err == nil:
			move.Node, move.Role, move.ready = n.name, n.role, n.ready
			p.Moves, p.Download = append(p.Moves, move), p.Download+move.Download
		case errors.Is(err, errCurrent):
			p.Current = append(p.Current, n.name)
		case stops:
			stopped = append(stopped, LeftOut{n.name, err.Error()})
		default:
			p.LeftOut = append(p.LeftOut, LeftOut{n.name, err.Error()})
		}
	}
	var problems problem.List
	for _, group := range Grouped(stopped) {
		problems.Add(fmt.Errorf("%s: %s", group.Node, group.Reason))
	}
	if len(p.Moves) > clusterstate.MaxRolloutNodes {
		problems.Add(problem.Errorf("a rollout takes %d nodes at most, and this has %d", clusterstate.MaxRolloutNodes, len(p.Moves)).
			WithRemedy("narrow it with --role or --node"))
	}
	if len(problems) == 0 && len(p.Moves) > 0 {
		problems.Add(cmp.Or(c.checkSkew(p), c.checkEtcd(p)))
	}
	problems.Add(p.order(choice))
	return p, problems.Err()
}

// Grouped has one entry for each reason, which names its nodes.
func Grouped(all []LeftOut) (groups []LeftOut) {
	const shown = 3
	names := map[string][]string{}
	for _, one := range all {
		if names[one.Reason] == nil {
			groups = append(groups, one)
		}
		names[one.Reason] = append(names[one.Reason], one.Node)
	}
	for i, group := range groups {
		list := names[group.Reason]
		groups[i].Node = strings.Join(list[:min(len(list), shown)], ", ")
		if len(list) > shown {
			groups[i].Node += fmt.Sprintf(" and %d more", len(list)-shown)
		}
	}
	return groups
}

func (c *Cluster) checkNames(choice Choice) error {
	var problems problem.List
	for _, name := range slices.Concat(choice.Nodes, choice.Skip, []string{choice.Canary}) {
		if name != "" && !slices.ContainsFunc(c.nodes, func(n node) bool { return n.name == name }) {
			problems.Add(problem.Errorf("the cluster has no node %q", name).WithRemedy("see 'imgbuild nodes list'"))
		}
	}
	return problems.Err()
}
