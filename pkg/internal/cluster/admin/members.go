package admin

import (
	"context"
	"fmt"
	"slices"
	"time"

	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/cluster/removal"
	"imgbuild/pkg/nodeconfig"
)

// orderTimeout bounds one order to a control plane. Stopping its pods is the slowest.
const orderTimeout = 3 * time.Minute

// Confirm gets the operator's last word, once all checks have passed. An error ends the command.
type Confirm func(controlPlanes []string) error

func order(ctx context.Context, c ControlPlane, call func(ctx context.Context, host string) error) error {
	ctx, cancel := context.WithTimeout(ctx, orderTimeout)
	defer cancel()
	return failureOf(c, call(ctx, c.Address))
}

func pick(controlPlanes []ControlPlane, name string) (ControlPlane, error) {
	i := slices.IndexFunc(controlPlanes, named(name))
	if i < 0 {
		return ControlPlane{}, problem.New(name+" is not a control plane of this cluster", "name one of "+list(namesOf(controlPlanes)))
	}
	return controlPlanes[i], nil
}

// Membership changes which control planes are members of etcd.
type Membership struct{ *Fleet }

// Membership returns the part that changes which control planes are members of etcd.
func (f *Fleet) Membership() Membership { return Membership{f} }

// Found orders a waiting control plane to found the cluster without its silent peers, whose
// names confirm gets.
func (m Membership) Found(ctx context.Context, name string, confirm Confirm) (Outcome, error) {
	controlPlanes, _, err := m.reachControlPlanes(ctx)
	if err != nil {
		return Outcome{}, err
	}
	founder, err := pick(controlPlanes, name)
	if err != nil {
		return Outcome{}, err
	}
	holders := filterControlPlanes(controlPlanes, func(c ControlPlane) bool { return c.HeldData })
	switch {
	case !founder.answers():
		return Outcome{}, problem.Errorf("%s does not answer (%s)", name, founder.Unreachable).WithRemedy("switch it on, or name another")
	case founder.Phase == memberapi.Founding:
		return Outcome{Name: name}, nil
	case len(holders) > 0:
		return Outcome{}, problem.New("the cluster has been founded already, as "+list(namesOf(holders))+" has held etcd data",
			"see 'imgbuild cluster status'; if etcd has lost its quorum for good, run 'imgbuild cluster restore'")
	}
	if err := confirm(namesOf(filterControlPlanes(controlPlanes, func(c ControlPlane) bool { return !c.answers() }))); err != nil {
		return Outcome{}, err
	}
	outcome := Outcome{Name: name, Changed: true}
	outcome.note("The others join it when they run. 'imgbuild cluster status' shows how far it is.")
	return outcome, order(ctx, founder, m.members.Found)
}

// RemoveMember takes a control plane out of etcd, and deletes its Node and its record. confirm
// is called only for one that serves.
func (m Membership) RemoveMember(ctx context.Context, name string, confirm func() error) (Outcome, error) {
	controlPlanes, c, err := m.reachControlPlanes(ctx)
	if err != nil {
		return Outcome{}, err
	}
	if c.holds(name) && c.role(name) == nodeconfig.Worker {
		return Outcome{}, problem.New(name+" is a worker", fmt.Sprintf("'imgbuild nodes revoke %s' shuts it out", name))
	}
	leaving, err := pick(controlPlanes, name)
	if err != nil {
		return Outcome{}, err
	}
	helpers := filterControlPlanes(controlPlanes, func(c ControlPlane) bool { return c.Serving && c.Name != name })
	switch {
	case len(helpers) == 0 && leaving.Serving:
		return Outcome{}, problem.New(name+" is the only control plane that serves", "start another first")
	case len(helpers) == 0:
		return Outcome{}, problem.New("no control plane serves, and etcd changes its members only with a quorum ("+summaries(controlPlanes)+")",
			"start those that are off; if most are lost for good, run 'imgbuild cluster restore --backup latest --without NAME'")
	}

	if leaving.Serving {
		if err := confirm(); err != nil {
			return Outcome{}, err
		}
	}

	// A member that has never started has no name, and is known by its address.
	isMember := slices.ContainsFunc(helpers[0].Etcd, func(member memberapi.EtcdMember) bool {
		return member.Name == name || member.Name == "" && hostOf(member.PeerURL) == leaving.Address
	})
	if isMember || len(helpers[0].Etcd) == 0 {
		err := order(ctx, helpers[0], func(ctx context.Context, host string) error {
			return m.members.RemoveMember(ctx, host, memberapi.Removal{Name: name})
		})
		if err != nil {
			return Outcome{}, err
		}
		isMember = true
	} else if leaving.Serving {
		return Outcome{}, problem.New(name+" serves, but is no member of the etcd that "+helpers[0].Name+" runs", "see 'imgbuild cluster status'")
	}
	outcome := Outcome{Name: name, Changed: isMember || c.holds(name)}
	if err := m.forget(ctx, name); err != nil {
		return outcome, problem.Errorf("%s is out of etcd, but its Node is left (%w)", name, err).WithRemedy("run the command again")
	}
	if leaving.answers() && leaving.HeldData {
		outcome.note("%s is still on. It keeps its data and the CA key, and does not join again until it is re-imaged.", name)
	}
	outcome.note("To replace it: correct its row if the hardware changes, run 'imgbuild cluster apply', and start it from a fresh control-plane image.")
	return outcome, nil
}

// forget deletes a Node and its record. It outlasts a move of the endpoint.
func (m Membership) forget(ctx context.Context, name string) error {
	return m.await(ctx, orderTimeout, func(ctx context.Context) (string, error) {
		ctx, cancel := context.WithTimeout(ctx, quickTimeout)
		defer cancel()
		return pendingOn(m.api.Explain(removal.Forget(ctx, m.kube, name))), nil
	})
}

// pendingOn takes a failure for an API server that is not back yet.
func pendingOn(err error) string {
	if err == nil {
		return ""
	}
	return "the API server (" + err.Error() + ")"
}
