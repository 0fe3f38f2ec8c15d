package upgrade

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"imgbuild/controller/internal/view"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/drain"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/kube/label"
	"imgbuild/internal/kube/records"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

const (
	// gather lets the reports of a wave arrive together, since each step looks at every Node.
	gather = 200 * time.Millisecond
	// lookAgain is for what no watch tells: pods that leave, and time that runs out.
	lookAgain = 2 * time.Second
	// atOnce is how many Nodes are drained or changed side by side.
	atOnce = 8
)

// Run returns when ctx ends.
func Run(ctx context.Context, cluster *view.View) {
	const key = clusterstate.RolloutName
	var loop *view.Loop
	running := drains{}
	loop = view.NewLoop("carry out the rollout", func(ctx context.Context, _ string) error {
		moving, err := step(ctx, cluster, running)
		if moving {
			loop.AddAfter(key, lookAgain)
		}
		return err
	})
	view.OnChange(cluster.Nodes, func(*corev1.Node) { loop.AddAfter(key, gather) })
	view.OnChange(cluster.Records, func(record *corev1.ConfigMap) {
		if record.Name == key {
			loop.Add(key)
		}
	})
	loop.Run(ctx, 1)
}

func step(ctx context.Context, cluster *view.View, running drains) (moving bool, err error) {
	stored, err := view.Read[clusterstate.Rollout](cluster, clusterstate.RolloutName)
	if err != nil {
		return false, err
	}
	var nodes []*corev1.Node
	for _, item := range cluster.Nodes.GetStore().List() {
		nodes = append(nodes, item.(*corev1.Node))
	}
	if finished := stored.Record.Count(clusterstate.StepDone, clusterstate.StepGone) == len(stored.Record.Nodes); finished &&
		!slices.ContainsFunc(nodes, isMarked) {
		return false, nil
	}
	// Orders reboot machines, so they do not go by a picture that may lag.
	if stored, err = records.Get[clusterstate.Rollout](ctx, cluster.Client, clusterstate.RolloutName); err == nil {
		err = check(stored.Record)
	}
	if err != nil {
		return false, err
	}
	before := stored.Record
	if stored.Exists() {
		stored.Record = advance(before, observe(ctx, cluster, running, before, nodes), time.Now())
	}
	if clusterstate.Encode(stored.Record) != clusterstate.Encode(before) {
		if _, err := records.Write(ctx, cluster.Client, clusterstate.RolloutName, "", stored); err != nil {
			return true, err
		}
		logChanges(before, stored.Record)
	}
	return stored.Record.Moving() > 0, instruct(ctx, cluster.Client, stored.Record, nodes)
}

// check is for a record that was edited by hand.
func check(r clusterstate.Rollout) error {
	if slices.ContainsFunc(r.Nodes, func(turn clusterstate.Turn) bool { return turn.Target < 0 || turn.Target >= len(r.Targets) }) || r.Wave < 0 {
		return problem.New("its record is damaged", "delete it, and run 'imgbuild upgrade apply' again")
	}
	return nil
}

// observe also asks the pods of the nodes that are being drained to leave.
func observe(ctx context.Context, cluster *view.View, running drains, r clusterstate.Rollout, nodes []*corev1.Node) map[string]standing {
	turns, seen := turnsByName(r), make([]standing, len(nodes))
	running.dropEnded(turns)
	var group errgroup.Group
	group.SetLimit(atOnce)
	for i, node := range nodes {
		s, turn := &seen[i], turns[node.Name]
		s.ready = kubeclient.IsReady(*node)
		if _, labelled := node.Labels[label.ControlPlaneRole]; labelled || turn.Role == nodeconfig.ControlPlane {
			s.controlPlane = true
		}
		if turn.Name != "" && turn.Step != clusterstate.StepDone {
			// One that cannot be read is like none, and runs into the timeout.
			s.report, _ = clusterstate.Decode[clusterstate.NodeRelease](node.Annotations[clusterstate.ReleaseAnnotation])
		}
		if turn.Step != clusterstate.StepDrain || !node.Spec.Unschedulable || r.Halted != "" {
			continue
		}
		// The pods of a cluster's only node have nowhere to go, and a disruption budget would hold it up for ever.
		s.drained = len(nodes) == 1
		if !s.drained {
			pods := running.of(turn)
			group.Go(func() (err error) {
				if s.blocker, err = pods.Evict(ctx, cluster.Client.REST()); err != nil {
					s.blocker = fmt.Sprintf("its pods cannot be evicted: %v", err)
				}
				s.drained = s.blocker == ""
				return nil
			})
		}
	}
	_ = group.Wait() // Each failure is a blocker.
	byName := map[string]standing{}
	for i, node := range nodes {
		byName[node.Name] = seen[i]
	}
	return byName
}

func turnsByName(r clusterstate.Rollout) map[string]clusterstate.Turn {
	turns := make(map[string]clusterstate.Turn, len(r.Nodes))
	for _, turn := range r.Nodes {
		turns[turn.Name] = turn
	}
	return turns
}

func logChanges(before, after clusterstate.Rollout) {
	for i, turn := range after.Nodes {
		if turn.Step != before.Nodes[i].Step {
			slog.Info("rollout", "release", after.Release, "node", turn.Name, "step", turn.Step, "note", turn.Note)
		}
	}
	if after.Halted != before.Halted {
		slog.Warn("the rollout is halted", "cause", after.Halted)
	}
}

// drains holds this controller's drains that are under way, by the node's name.
type drains map[string]turnDrain

type turnDrain struct {
	*drain.Drain
	// since tells the turn from a later one of the same node.
	since time.Time
}

// of returns a turn's drain, and begins one if there is none.
func (d drains) of(turn clusterstate.Turn) *drain.Drain {
	if known, found := d[turn.Name]; !found || !known.since.Equal(turn.Since) {
		d[turn.Name] = turnDrain{drain.New(turn.Name, drain.ForReboot), turn.Since}
	}
	return d[turn.Name].Drain
}

// dropEnded forgets the drains whose turns have moved on.
func (d drains) dropEnded(turns map[string]clusterstate.Turn) {
	maps.DeleteFunc(d, func(name string, _ turnDrain) bool { return turns[name].Step != clusterstate.StepDrain })
}
