package pool

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/pkg/internal/vm"
)

func TestHealth(t *testing.T) {
	now := time.Now()
	node := func(status corev1.ConditionStatus, minutes time.Duration) corev1.Node {
		return corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n"}, Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{
			{Type: corev1.NodeReady, Status: status, LastTransitionTime: metav1.NewTime(now.Add(-minutes * time.Minute))}}}}
	}
	young, old := vm.Machine{Running: true, Created: now.Add(-10 * time.Minute)}, vm.Machine{Running: true, Created: now.Add(-time.Hour)}
	startedAgo := func(minutes time.Duration) vm.Machine {
		return vm.Machine{Running: true, Created: old.Created, Started: now.Add(-minutes * time.Minute)}
	}
	for name, test := range map[string]struct {
		machine vm.Machine
		node    corev1.Node
		want    Health
	}{
		"off, before the cluster has noticed": {vm.Machine{Created: now}, node(corev1.ConditionTrue, 1), Stopped},
		"off for long":                        {vm.Machine{Created: old.Created}, node(corev1.ConditionUnknown, 50), Stopped},
		"half made":                           {vm.Machine{}, corev1.Node{}, Failed},
		"booting after its host was down":     {startedAgo(1), node(corev1.ConditionUnknown, 50), Unready},
		"started, and still silent":           {startedAgo(6), node(corev1.ConditionUnknown, 50), Failed},
		"ready":                               {old, node(corev1.ConditionTrue, 50), Ready},
		"booting":                             {young, corev1.Node{}, Starting},
		"waiting for its network":             {young, node(corev1.ConditionFalse, 9), Starting},
		"hung soon after it joined":           {young, node(corev1.ConditionUnknown, 6), Failed},
		"never joined":                        {old, corev1.Node{}, Failed},
		"rebooting":                           {old, node(corev1.ConditionUnknown, 2), Unready},
		"broken":                              {old, node(corev1.ConditionFalse, 6), Failed},
	} {
		if got, _ := judge(test.machine, test.node, timeout{20 * time.Minute, 5 * time.Minute}, now); got != test.want {
			t.Errorf("%s: it is %s, want %s", name, got, test.want)
		}
	}
}

func TestMostFailingStopsReplacement(t *testing.T) {
	for _, test := range []struct {
		failed, ready, replicas int
		stops                   bool
	}{{1, 0, 1, false}, {1, 1, 2, false}, {2, 2, 4, false}, {2, 0, 2, true}, {2, 1, 3, true}, {3, 0, 0, false}} {
		members := slices.Concat(slices.Repeat([]Member{{Health: Failed}}, test.failed), slices.Repeat([]Member{{Health: Ready}}, test.ready))
		if err := checkMostWork(members, test.replicas); (err != nil) != test.stops {
			t.Errorf("%+v gives %v", test, err)
		}
	}
}

func TestAnyPoolConvergesWithoutLosingCapacity(t *testing.T) {
	random := rand.New(rand.NewPCG(4, 4))
	for round := range 3000 {
		replicas := random.IntN(6)
		var members []Member
		for i := range random.IntN(8) {
			members = append(members, Member{Name: fmt.Sprint("old-", i), Health: healths[random.IntN(len(healths))], Outdated: random.IntN(2) == 0})
		}
		start := slices.Clone(members)
		fail := func(what string) { t.Fatalf("round %d: %s, for %d replicas of %+v", round, what, replicas, start) }
		foreseen, changes := foresee(members, replicas), 0
		for steps := 0; ; steps++ {
			ready, step := len(with(members, Ready)), next(members, replicas)
			switch step.Action {
			case Create:
				members = append(members, Member{Name: fmt.Sprint("new-", steps), Health: Starting})
				if len(members) > replicas+1 {
					fail("more than one machine too many")
				}
			case Remove:
				members = those(members, func(m Member) bool { return m.Name != step.Machine })
				if left := len(with(members, Ready)); left < ready && (left < replicas || !step.Drain) {
					fail("a working machine went too early, or undrained")
				}
			case Start:
				members = assume(members, step)
			case wait:
				members = assume(members, step)
				continue
			}
			if step.Action == "" {
				break
			} else if changes++; changes > 40 {
				fail("no end")
			}
		}
		if len(members) != replicas || slices.ContainsFunc(members, func(m Member) bool { return m.Outdated || m.Health == Failed }) || changes != len(foreseen) {
			fail(fmt.Sprintf("it ends as %+v after %d of %d foreseen steps", members, changes, len(foreseen)))
		}
	}
}
