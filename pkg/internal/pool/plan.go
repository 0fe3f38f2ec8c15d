package pool

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/vm"
)

// Health is how a machine is.
type Health string

// The healths, in the order in which machines are given up.
const (
	// Failed has not joined in time, or has been unready for too long.
	Failed Health = "failed"
	// Stopped is off or suspended.
	Stopped  Health = "stopped"
	Starting Health = "starting"
	Unready  Health = "unready"
	Ready    Health = "ready"
	// unknown is only ever shown.
	unknown Health = "unknown"
)

const switchedOff = "it is switched off or suspended"

var healths = []Health{Failed, Stopped, Starting, Unready, Ready}

// Member is a machine of the pool.
type Member struct {
	Name    string    `json:"name"`
	Health  Health    `json:"health"`
	Reason  string    `json:"reason,omitempty"`
	Created time.Time `json:"created"`
	// Outdated says that it was made from another image or other settings than the file has now.
	Outdated bool `json:"outdated"`

	machine vm.Machine
	hasNode bool
	// heartbeat is when its kubelet last wrote the Node's status.
	heartbeat time.Time
	// restarting says that this command has started it, and waits for its node.
	restarting bool
	// kept says that it cannot be started or may not be removed, so the plan has to do without that step.
	kept bool
}

type timeout struct{ join, unready time.Duration }

// mayHaveJoined is false for a machine that the pool has never seen join, and for one that was left half made.
func mayHaveJoined(m vm.Machine) bool { return !m.New && (m.Running || !m.Created.IsZero()) }

// judge takes a zero node for one that does not exist.
func judge(m vm.Machine, node corev1.Node, limit timeout, now time.Time) (Health, string) {
	condition := kubeclient.ReadyCondition(node)
	switch young := now.Sub(m.Created) < limit.join; {
	// Without a tag it has no config either, and so would never join.
	case !m.Running && m.Created.IsZero() && node.Name == "":
		return Failed, "it was left half made"
	case !m.Running:
		return Stopped, switchedOff
	case condition.Status == corev1.ConditionTrue:
		return Ready, ""
	// A kubelet that has fallen silent is no longer starting.
	case young && condition.Status != corev1.ConditionUnknown, node.Name == "" && now.Sub(m.Started) < limit.join:
		return Starting, ""
	case node.Name == "" && mayHaveJoined(m):
		return Failed, "the cluster has no Node for it"
	case node.Name == "":
		return Failed, fmt.Sprintf("it has not joined in %s", limit.join)
	// The time for which it was off does not count.
	case min(now.Sub(condition.LastTransitionTime.Time), now.Sub(m.Started)) > limit.unready:
		return Failed, fmt.Sprintf("it has not been Ready for %s", limit.unready)
	}
	return Unready, fmt.Sprintf("%.200q", condition.Message)
}

// The actions of a Step.
const (
	Create = "create"
	Start  = "start"
	Remove = "remove"
	// wait is for machines that are starting.
	wait = "wait"
)

// Step is one change. The zero value means that none is due.
type Step struct {
	Action  string `json:"action"`
	Machine string `json:"machine,omitempty"`
	// Drain says that its pods are evicted first.
	Drain  bool   `json:"drain,omitempty"`
	Reason string `json:"reason"`
}

func those(members []Member, holds func(Member) bool) []Member {
	return slices.DeleteFunc(slices.Clone(members), func(m Member) bool { return !holds(m) })
}

func with(members []Member, health Health) []Member {
	return those(members, func(m Member) bool { return m.Health == health })
}

// checkMostWork keeps a fault of the network, the cluster or the image from being answered by
// throwing the machines away. One machine alone is never "most".
func checkMostWork(members []Member, replicas int) error {
	failing := len(with(members, Failed)) + len(with(members, Stopped)) + len(with(members, Unready))
	if failing < 2 || 2*failing <= len(members) || replicas == 0 {
		return nil
	}
	return problem.Errorf("%d of %d machines are failing, which new ones are unlikely to repair, so nothing is changed", failing, len(members)).
		WithRemedy("see 'imgbuild pool status' and 'imgbuild nodes gather --pool', or give --force")
}

// firstToGo returns the least healthy member, and of those the newest.
func firstToGo(members []Member) Member {
	return slices.MinFunc(members, func(a, b Member) int {
		byHealth := slices.Index(healths, a.Health) - slices.Index(healths, b.Health)
		return cmp.Or(byHealth, b.Created.Compare(a.Created), cmp.Compare(a.Name, b.Name))
	})
}

// next never has more than one machine beyond replicas, and gives up a working one only when
// replicas others are Ready or there are too many.
func next(members []Member, replicas int) Step {
	remove := func(from []Member, reason string) Step {
		m := firstToGo(from)
		return Step{Action: Remove, Machine: m.Name, Drain: m.Health == Ready, Reason: cmp.Or(reason, m.Reason)}
	}
	changeable := those(members, func(m Member) bool { return !m.kept })
	current := those(members, func(m Member) bool { return !m.Outdated })
	outdated := those(changeable, func(m Member) bool { return m.Outdated })
	stopped, failed := with(changeable, Stopped), with(changeable, Failed)
	currentReady := len(with(current, Ready)) == len(current)
	switch {
	case len(stopped) > 0:
		return Step{Action: Start, Machine: stopped[0].Name, Reason: switchedOff}
	// Whether most machines fail is not known until those that were started have had their time.
	case slices.ContainsFunc(members, func(m Member) bool { return m.restarting }):
		return Step{Action: wait}
	case len(failed) > 0:
		return remove(failed, "")
	case len(current) > replicas && !firstToGo(current).kept:
		return remove(current, "there are too many")
	case len(members) < replicas:
		return Step{Action: Create, Reason: "there are too few"}
	case len(outdated) > 0 && len(members) > replicas && currentReady:
		return remove(outdated, "it is outdated")
	case len(with(current, Starting)) > 0, len(outdated) > 0 && len(with(current, Unready)) > 0:
		return Step{Action: wait}
	case len(outdated) > 0 && currentReady:
		return Step{Action: Create, Reason: "it replaces an outdated one"}
	}
	return Step{}
}

// assume returns the members as they are after a step that goes well.
func assume(members []Member, step Step) []Member {
	switch step.Action {
	case Create:
		return append(slices.Clone(members), Member{Health: Starting})
	case Remove:
		return those(members, func(m Member) bool { return m.Name != step.Machine })
	}
	members = slices.Clone(members)
	for i, m := range members {
		if step.Action == Start && m.Name == step.Machine {
			members[i].Health, members[i].restarting = Starting, true
		} else if step.Action == wait && (m.Health == Starting || m.Health == Unready) {
			members[i].Health, members[i].restarting = Ready, false
		}
	}
	return members
}

// foresee returns the steps to the end, if every machine becomes Ready.
func foresee(members []Member, replicas int) (steps []Step) {
	for step := next(members, replicas); step.Action != ""; step = next(members, replicas) {
		members = assume(members, step)
		if step.Action != wait {
			steps = append(steps, step)
		}
	}
	return steps
}
