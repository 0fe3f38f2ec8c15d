package edits

import (
	"slices"
	"time"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/stickedits"
	"imgbuild/internal/text/problem"
)

// check refuses edits that are stale, or that need an operator who can see the cluster.
func check(edits stickedits.Edits, next clusterspec.Spec, s site, now time.Time) error {
	const byApply = "put that back, or run 'imgbuild cluster apply' at the site"
	var last clusterstate.Push
	if len(s.history) > 0 {
		last = s.history[0]
	}
	sameMember := func(a, b clusterspec.Row) bool { return a.Name == b.Name && a.Address == b.Address }
	switch running := s.spec; {
	case !edits.Time.After(last.Time):
		return problem.Errorf("they are older than what %s applied on %s", last.By, last.Time.UTC().Format(time.DateTime)).WithRemedy(stickedits.Remedy)
	case !edits.Expires.IsZero() && now.After(edits.Expires):
		return problem.Errorf("they expired on %s", edits.Expires.UTC().Format(time.DateOnly)).WithRemedy(stickedits.Remedy)
	case !edits.Force && len(last.Commits) > 0 && len(edits.Commits) > 0 && !slices.Contains(edits.Commits, last.Commits[0]):
		return problem.Errorf("their checkout lacks the commit %s, which %s has applied", last.Commits[0], last.By).
			WithRemedy("pull it and write the stick again, or give --force")
	case running.Move.Step != "":
		return problem.New("the site is being renumbered", "finish that with 'imgbuild cluster apply'")
	case next.Cluster != running.Cluster || next.LoadBalancer != running.LoadBalancer:
		return problem.New("they change the cluster's name, endpoint, ranges or domain", byApply)
	case !slices.EqualFunc(next.Inventory.ControlPlanes(), running.Inventory.ControlPlanes(), sameMember):
		return problem.New("they change the control planes or their addresses", byApply)
	case next.Network.NoPlugin != running.Network.NoPlugin || next.Network.NoKubeProxy != running.Network.NoKubeProxy:
		return problem.New("they change the pod network", byApply)
	}
	return nil
}

// merge returns what 'cluster apply --yes' would push. Objects that may hold data stay.
func merge(edits stickedits.Edits, next, running clusterspec.Spec) clusterspec.Spec {
	next.KeepFrom(running)
	if !edits.KeepImages {
		next.Images = edits.Images
	}
	next.Removals = running.RemovalsBeside(next)
	for _, departure := range running.Departures(next) {
		if !departure.Guarded && !edits.KeepRemoved {
			next.Removals = append(next.Removals, departure.ObjectName)
		}
	}
	return next
}
