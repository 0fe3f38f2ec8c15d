package upgrade

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"imgbuild/internal/api/release"
	"imgbuild/internal/kube/skew"
	"imgbuild/internal/stack"
	"imgbuild/pkg/nodeconfig"
)

// Step is one release on the way to the Kubernetes that comes with imgbuild.
type Step struct {
	Kubernetes string `json:"kubernetes"`
	Etcd       string `json:"etcd"`
	// Release is its number, if the repository has it already.
	Release int `json:"release,omitempty"`
	// Command pins its versions, or rolls it out if it has a number.
	Command string `json:"command"`
}

// Path returns the steps that the control plane with the longest way has to take. There need be no repository yet.
func (c *Cluster) Path(ctx context.Context, repo release.Source) []Step {
	var from release.OS
	var lines []stack.Line
	for _, n := range c.nodes {
		running := n.report.Running
		if way := stack.Path(running.Kubernetes, running.Etcd); n.role == nodeconfig.ControlPlane && len(way) > len(lines) {
			from, lines = running, way
		}
	}
	steps := []Step{}
	if len(lines) == 0 {
		return steps
	}
	index, _ := repo.Index(ctx) // Plan reports what is wrong with it.
	last := from.Numbered(index).Sequence
	for _, line := range lines {
		step := Step{Kubernetes: line.Kubernetes, Etcd: line.Etcd, Command: "imgbuild lock --update kubernetes=" + line.Kubernetes}
		// A node takes only higher numbers, so after a step that is still to be made, all others are too.
		if made, found := releaseOf(line, index, from, last); found {
			step = Step{made.Kubernetes, strings.TrimSuffix(made.Etcd, "-0"), made.Sequence, fmt.Sprint("imgbuild upgrade apply --release ", made.Sequence)}
			last = made.Sequence
		} else {
			last = index.Newest()
		}
		steps = append(steps, step)
	}
	return steps
}

// releaseOf returns the first release after a number that takes a blueprint's control planes to a line, and lets them go on.
func releaseOf(line stack.Line, index release.Index, from release.OS, after int) (release.Signed, bool) {
	i := slices.IndexFunc(index.Releases, func(r release.Signed) bool {
		return r.Sequence > after && r.IsFor(from) && skew.MinorOf(r.Kubernetes) == line.Minor() &&
			stack.CheckPair(r.Kubernetes, r.Etcd) == nil && len(stack.Path(r.Kubernetes, r.Etcd)) == len(stack.Path(line.Kubernetes, line.Etcd))
	})
	if i < 0 {
		return release.Signed{}, false
	}
	return index.Releases[i], true
}
