package upgrade

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"imgbuild/internal/kube/skew"
	"imgbuild/internal/stack"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

// checkSkew looks at the cluster after each role has moved. A node that stays counts too.
func (c *Cluster) checkSkew(p Plan) error {
	moved := map[string]string{}
	first, second := nodeconfig.ControlPlane, nodeconfig.Worker
	if p.Rollback {
		first, second = second, first
	}
	for _, role := range []nodeconfig.Role{first, second} {
		changed := false
		for _, move := range p.Moves {
			if move.Role == role {
				moved[move.Node] = move.To.Kubernetes
				changed = changed || skew.MinorOf(move.To.Kubernetes) != skew.MinorOf(move.From.Kubernetes)
			}
		}
		versions := map[nodeconfig.Role][]skew.Node{}
		for _, n := range c.nodes {
			versions[n.role] = append(versions[n.role], skew.Node{Name: n.name, Version: cmp.Or(moved[n.name], n.kubelet)})
		}
		// A managed cluster has no Nodes for its API servers.
		if len(versions[nodeconfig.ControlPlane]) == 0 {
			versions[nodeconfig.ControlPlane] = []skew.Node{{Name: "the API server", Version: c.server}}
		}
		if err := skew.Check(versions[nodeconfig.ControlPlane], versions[nodeconfig.Worker]); err != nil && changed {
			return fmt.Errorf("the version skew policy forbids this: %w", err)
		}
	}
	return nil
}

// checkEtcd holds each move against every member, as one that stays behind counts too.
func (c *Cluster) checkEtcd(p Plan) error {
	for _, move := range p.Moves {
		for _, n := range c.nodes {
			if move.Role != nodeconfig.ControlPlane || n.role != nodeconfig.ControlPlane {
				continue
			}
			if err := stack.CheckEtcdStep(n.report.Running.Etcd, move.To.Etcd); err != nil {
				return fmt.Errorf("%s keeps %s from moving: %w", n.name, move.Node, err)
			}
		}
	}
	return nil
}

// ParseWave returns the size of a wave among that many workers.
func ParseWave(text string, workers int) (int, error) {
	number, percent := strings.CutSuffix(strings.TrimSpace(text), "%")
	size, err := strconv.Atoi(number)
	if err != nil || size < 1 || percent && size > 100 {
		return 0, problem.Errorf("--wave: %q is no count of workers and no percentage of them", text).WithRemedy("write it as 5 or 10%%")
	}
	if percent {
		size = max(1, workers*size/100)
	}
	return size, nil
}

// order sorts the moves, and gives each the wave that it gets if no node goes off or fails.
func (p *Plan) order(choice Choice) (err error) {
	var controlPlanes, workers []Move
	for _, move := range p.Moves {
		if move.Role == nodeconfig.ControlPlane {
			controlPlanes = append(controlPlanes, move)
		} else {
			workers = append(workers, move)
		}
	}
	if p.Wave, err = ParseWave(choice.Wave, len(workers)); err != nil {
		return err
	}
	if i := slices.IndexFunc(workers, func(m Move) bool { return m.Node == choice.Canary && m.ready }); i >= 0 {
		workers = slices.Concat(workers[i:i+1], workers[:i], workers[i+1:])
	} else if choice.Canary != "" && !slices.Contains(p.Current, choice.Canary) {
		return problem.Errorf("--canary: %s is no Ready worker of this plan", choice.Canary).WithRemedy("name another")
	}
	var waves [][]Move
	var rest, off []Move
	tried := map[string]bool{}
	for _, move := range workers {
		switch {
		case !move.ready:
			off = append(off, move)
		case !p.Rollback && !tried[move.To.Commit]:
			move.Canary, tried[move.To.Commit] = true, true
			waves = append(waves, []Move{move})
		default:
			rest = append(rest, move)
		}
	}
	waves = slices.AppendSeq(waves, slices.Chunk(rest, p.Wave))
	if singly := slices.Collect(slices.Chunk(controlPlanes, 1)); p.Rollback {
		waves = slices.Concat(waves, singly)
	} else {
		waves = slices.Concat(singly, waves)
	}
	p.Moves = []Move{}
	for i, wave := range waves {
		for _, move := range wave {
			move.Wave = i + 1
			p.Moves = append(p.Moves, move)
		}
	}
	p.Moves = append(p.Moves, off...)
	return nil
}
