package admin

import (
	"context"
	"slices"
	"strings"

	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/cluster/clusterdir"
)

// chooseMachines finds the control planes that take part, unless the rotation would shut a machine out.
func (r *caRotator) chooseMachines(ctx context.Context, c listing) error {
	members := inEtcd(r.findControlPlanes(ctx, c))
	var problems problem.List
	for _, name := range r.options.Without {
		if !c.holds(name) && !slices.ContainsFunc(members, named(name)) {
			problems.Add(unknownMachine(name, c.listMachines()))
		}
	}
	for _, member := range members {
		switch givenUp := slices.Contains(r.options.Without, member.Name); {
		case givenUp && member.Serving:
			problems.Add(problem.New(member.Name+" serves, and would go on accepting the old keys", "leave it out of --without, or switch it off"))
		case givenUp:
		case !member.answers():
			problems.Add(problem.Errorf("%s does not answer (%s)", member.Name, member.Unreachable).
				WithRemedy("switch it on or give --without %s; if it is stolen, run 'imgbuild cluster remove-member %[1]s'", member.Name))
		case member.Keys != nil && !r.expects(member.Keys.Authorities):
			problems.Add(problem.New(member.Name+" has other CAs than this directory", "finish the rotation where it was begun, and take secrets/ from there"))
		}
	}
	r.running = filterControlPlanes(members, func(member ControlPlane) bool { return !slices.Contains(r.options.Without, member.Name) })
	if len(problems) == 0 {
		problems.Add(checkKeysCanChange(r.running, c))
	}
	problems.Add(c.checkNodesFollowKeys(r.options.Without))
	return problems.Err()
}

// expects reports whether a control plane with these authorities is at some point of this rotation.
func (r *caRotator) expects(digest string) bool {
	for at := r.rotation; at.Phase >= clusterdir.TrustBoth; at.Phase-- {
		if at.Authorities().Digest() == digest {
			return true
		}
	}
	return r.rotation.Old.Digest() == digest
}

// nodesOfEarlierReleases names the Nodes that cannot follow a rotation, whether they are on or off.
func (c listing) nodesOfEarlierReleases(without []string) []string {
	return slices.DeleteFunc(unionOfKeys(c.nodes, nil), func(name string) bool {
		report, _ := settingsReport(c.nodes[name])
		return report.FollowsKeys || slices.Contains(without, name)
	})
}

func (c listing) checkNodesFollowKeys(without []string) error {
	behind := c.nodesOfEarlierReleases(without)
	if len(behind) == 0 {
		return nil
	}
	return problem.Errorf("%s has an earlier release, or has not reported since it started", some(behind)).
		WithRemedy("upgrade it, or give --without NAME and install it again afterwards")
}

// checkRotation reports a rotation that has not reached every control plane.
func (f *Fleet) checkRotation(s *Status) {
	if f.directory != nil {
		if _, unfinished, _ := f.directory.Rotation(); unfinished { // 'validate' reports a damaged one.
			s.problem("a rotation of the CAs is unfinished: run 'imgbuild cluster rotate-ca'")
			return
		}
	}
	for _, member := range inEtcd(s.ControlPlanes) {
		if len(f.api.FormerCAs()) > 0 && strings.Contains(member.Unreachable, clustertls.ErrStranger.Error()) {
			s.Notes = append(s.Notes, "If "+member.Name+" was off during a rotation of the CAs, run 'imgbuild cluster rotate-ca --catch-up "+member.Name+"'.")
		}
	}
}
