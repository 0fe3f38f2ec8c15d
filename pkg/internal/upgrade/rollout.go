package upgrade

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/release"
	"imgbuild/internal/kube/records"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/cluster/client"
)

const checkTimeout = 10 * time.Second

// Limits say when a rollout gives up.
type Limits struct {
	MaxFailures           int
	Timeout, ReadyTimeout time.Duration
}

// UnderWay returns the last rollout if it has nodes in the middle of their turns, or is about to.
func (c *Cluster) UnderWay() (clusterstate.Rollout, bool) {
	return c.last, c.last.Moving() > 0 || c.last.Halted == "" && c.last.Waits == "" && slices.ContainsFunc(c.last.Nodes, c.isDue)
}

func (c *Cluster) isDue(turn clusterstate.Turn) bool {
	i, found := slices.BinarySearchFunc(c.nodes, turn.Name, func(n node, name string) int { return strings.Compare(n.name, name) })
	return turn.Step == clusterstate.StepPending && found && c.nodes[i].ready
}

// CheckController fails on a cluster that could carry out no rollout.
func (c *Cluster) CheckController(ctx context.Context) error {
	_, err := c.api.Kube().Secrets(clusterstate.Namespace).Get(ctx, clusterstate.SpecSecret, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return errNoController
	}
	return c.api.Explain(err)
}

// LastURL is where nodes fetched the last rollout from, if there was one.
func (c *Cluster) LastURL() release.Source { return c.last.URL }

// CheckServed fails if url has another repository than the plan's. One that does not answer is only
// worth a warning, as the nodes may be on another network.
func (p Plan) CheckServed(ctx context.Context, url release.Source) (warning, err error) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	index, err := url.Index(ctx)
	if _, damaged := errors.AsType[release.Damage](err); damaged || errors.Is(err, fs.ErrNotExist) {
		return nil, err
	} else if err != nil {
		return fmt.Errorf("%w; the nodes will keep trying", err), nil
	}
	for _, move := range p.Moves {
		if served, _ := index.For(move.From, move.To.Sequence); served.Commit != move.To.Commit {
			return nil, problem.Errorf("%s does not have %s", url, move.To).WithRemedy("copy the repository there again")
		}
	}
	return nil, nil
}

// Start stores a plan in place of the last rollout, and returns its ID.
func (c *Cluster) Start(ctx context.Context, p Plan, url release.Source, limits Limits) (string, error) {
	next := clusterstate.Rollout{
		Version: clusterstate.Version, Release: p.Release, Wave: p.Wave, MaxFailures: limits.MaxFailures, Timeout: limits.Timeout,
		Orders: clusterstate.Orders{
			ID: strings.ToLower(rand.Text()[:12]), Rollback: p.Rollback, URL: cmp.Or(url, c.last.URL), Retry: p.retry, ReadyTimeout: limits.ReadyTimeout,
		},
	}
	for _, move := range p.Moves {
		target := clusterstate.Target{Sequence: move.To.Sequence, Commit: move.To.Commit}
		if !slices.Contains(next.Targets, target) {
			next.Targets = append(next.Targets, target)
		}
		next.Nodes = append(next.Nodes, clusterstate.Turn{Name: move.Node, Role: move.Role, Target: slices.Index(next.Targets, target)})
	}
	stored := records.Stored[clusterstate.Rollout]{Record: next, ResourceVersion: c.lastVersion}
	_, err := records.Write(ctx, c.api.Kube(), clusterstate.RolloutName, "", stored)
	if records.LostRace(err) {
		return "", problem.New("the last rollout has changed since this one was planned", "run the command again")
	} else if apierrors.IsNotFound(err) {
		return "", errNoController
	}
	return next.ID, c.api.Explain(err)
}

// Halt keeps further nodes from starting, and reports whether any were left.
func Halt(ctx context.Context, api *client.API) (halted bool, err error) {
	err = records.Edit(ctx, api.Kube(), clusterstate.RolloutName, func(stored *records.Stored[clusterstate.Rollout]) error {
		last := &stored.Record
		halted = last.Halted == "" && last.Moving()+last.Count(clusterstate.StepPending) > 0
		if halted {
			last.Halted = "an operator halted it"
		}
		return nil
	})
	return halted, api.Explain(err)
}
