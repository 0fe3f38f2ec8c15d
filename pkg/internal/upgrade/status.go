package upgrade

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/release"
	"imgbuild/internal/kube/records"
	"imgbuild/internal/sys/backoff"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/cluster/client"
	"imgbuild/pkg/nodeconfig"
)

const pollInterval = time.Second

// State sums a rollout up.
type State string

// The states.
const (
	None    State = "none"
	Running State = "running"
	// Waiting has only nodes left that are off, or held up by one that is.
	Waiting State = "waiting"
	Halted  State = "halted"
	Done    State = "done"
)

// Status is a rollout as people and programs see it.
type Status struct {
	State    State          `json:"state"`
	Release  int            `json:"release,omitempty"`
	Rollback bool           `json:"rollback,omitempty"`
	URL      release.Source `json:"url,omitempty"`
	// Reason says why it is halted or waiting.
	Reason string              `json:"reason,omitempty"`
	Done   int                 `json:"done"`
	Failed int                 `json:"failed"`
	Turns  []clusterstate.Turn `json:"turns"`
	Nodes  []NodeStatus        `json:"nodes"`
}

// NodeStatus is what a node reports.
type NodeStatus struct {
	Name  string          `json:"name"`
	Role  nodeconfig.Role `json:"role"`
	Ready bool            `json:"ready"`
	clusterstate.NodeRelease
}

// Status describes the last rollout, and every node.
func (c *Cluster) Status() Status {
	r := c.last
	s := Status{State: Done, Release: r.Release, Rollback: r.Rollback, URL: r.URL, Reason: cmp.Or(r.Halted, r.Waits), Nodes: []NodeStatus{},
		Done: r.Count(clusterstate.StepDone), Failed: r.Count(clusterstate.StepFailed), Turns: append([]clusterstate.Turn{}, r.Nodes...)}
	switch _, underWay := c.UnderWay(); {
	case c.lastVersion == "":
		s.State = None
	case underWay:
		s.State = Running
	case r.Halted != "" && s.Failed+r.Count(clusterstate.StepPending) > 0:
		s.State = Halted
	case r.Count(clusterstate.StepPending) > 0:
		s.State, s.Reason = Waiting, cmp.Or(r.Waits, "the nodes that are left are off, and catch up when they are back")
	default:
		s.Reason = ""
	}
	for _, n := range c.nodes {
		s.Nodes = append(s.Nodes, NodeStatus{n.name, n.role, n.ready, n.report})
	}
	return s
}

// Follow tells of each step of a rollout until nothing moves. It outlasts an API server that reboots.
func Follow(ctx context.Context, api *client.API, id string, say func(string)) (Status, error) {
	said := map[string]string{}
	once := func(subject, line string) {
		if said[subject] != line {
			said[subject] = line
			if line != "" {
				say(line)
			}
		}
	}
	for {
		stored, err := records.Get[clusterstate.Rollout](ctx, api.Kube(), clusterstate.RolloutName)
		r, err := stored.Record, api.Explain(err)
		if err == nil && r.ID != id {
			return Status{}, problem.New("another rollout has taken this one's place", "see 'imgbuild upgrade status'")
		}
		for _, turn := range r.Nodes {
			once("node "+turn.Name, describeTurn(turn))
		}
		// Only then is it worth listing every Node.
		if err == nil && r.Moving() == 0 {
			var c *Cluster
			if c, err = Read(ctx, api); err == nil {
				if status := c.Status(); status.State != Running && (status.State != Waiting || c.last.Waits == "") {
					return status, nil
				}
			}
		}
		if err != nil && ctx.Err() == nil {
			once("", "Waiting for the API server, which does not answer while a lone control plane reboots")
			once("failure", "The latest try: "+err.Error())
		} else if r.Waits != "" {
			once("", "Waiting, as "+r.Waits)
		} else {
			once("", "")
		}
		if !backoff.Sleep(ctx, pollInterval) {
			return Status{}, ctx.Err()
		}
	}
}

func describeTurn(turn clusterstate.Turn) string {
	if turn.Step == clusterstate.StepPending {
		return ""
	}
	return strings.TrimSuffix(fmt.Sprintf("%s: %s: %s", turn.Name, turn.Step, turn.Note), ": ")
}

// Describe names a rollout.
func Describe(sequence int, rollback bool) string {
	if rollback {
		return fmt.Sprint("rollback from release ", sequence)
	}
	return fmt.Sprint("upgrade to release ", sequence)
}

// CheckResumable fails unless the rollout that is under way is the one asked for. Zero values mean any release and URL.
func CheckResumable(last clusterstate.Rollout, sequence int, rollback bool, url release.Source) error {
	what := Describe(last.Release, last.Rollback)
	if last.Halted != "" {
		return problem.Errorf("the %s is halted, and some nodes are still rebooting", what).
			WithRemedy("run this again when 'imgbuild upgrade status' shows that they are back")
	}
	if last.Rollback != rollback || cmp.Or(sequence, last.Release) != last.Release || cmp.Or(url, last.URL) != last.URL {
		return problem.Errorf("the %s is under way", what).WithRemedy("wait for it, or end it with 'imgbuild upgrade halt'")
	}
	return nil
}

// Stopped reports whether the rollout has ended, or is halted, with nodes that have not moved.
func (s Status) Stopped() bool { return s.State == Halted || s.Failed > 0 && s.State != Running }

// Watch is Follow, or with wait unset the status of the moment.
func Watch(ctx context.Context, api *client.API, id string, wait bool, say func(string)) (Status, error) {
	if wait {
		return Follow(ctx, api, id, say)
	}
	now, err := Read(ctx, api)
	if err != nil {
		return Status{}, err
	}
	return now.Status(), nil
}
