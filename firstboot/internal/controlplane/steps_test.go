package controlplane

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"imgbuild/firstboot/internal/controlplane/preflight"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/memberapi"
	"imgbuild/pkg/nodeconfig"
)

var planes = []clusterspec.Row{row("cp1", "", "192.0.2.11"), row("cp2", "", "192.0.2.12"), row("cp3", "", "192.0.2.13")}

func clusterOf(rows ...clusterspec.Row) clusterspec.Spec {
	return clusterspec.Spec{Cluster: nodeconfig.Cluster{Endpoint: "192.0.2.10:6443", PodSubnet: "10.244.0.0/16"}, Inventory: rows}
}

// start boots a machine for each row.
func (w *world) start(rows ...clusterspec.Row) {
	for _, row := range rows {
		w.add(row, clusterOf(rows...)).boot()
	}
}

// await switches on again what an injected power cut has switched off.
func (w *world) await(what string, holds func() bool) {
	w.t.Helper()
	for start := time.Now(); ; time.Sleep(time.Second) {
		var done bool
		var off *machine
		w.locked(func() {
			done = holds()
			for _, m := range w.machines {
				if !m.on && strings.HasPrefix(w.fault, m.name) {
					off = m
				}
			}
		})
		if off != nil {
			off.boot()
		} else if done {
			return
		} else if time.Since(start) > 20*time.Minute {
			for _, m := range w.machines {
				w.t.Log(m.name, m.supervisor.observe().phase(), m.supervisor.observe().message)
			}
			w.t.Fatalf("never saw %s, after a fault of %q", what, w.fault)
		}
	}
}

// awaitServing waits until all machines serve as voters of the newest cluster, and have dealt with spec.
func (w *world) awaitServing(spec clusterspec.Spec) {
	w.t.Helper()
	w.await("all serve", func() bool {
		return !slices.ContainsFunc(w.machines, func(m *machine) bool {
			now := m.supervisor.observe()
			return !m.serves() || !m.controller || now.message != "" || now.lastSpec != spec.Digest() ||
				m.data.cluster != w.clusters[len(w.clusters)-1] || len(m.data.members) != len(w.machines)
		})
	})
}

// apply is 'imgbuild cluster apply'.
func (w *world) apply(spec clusterspec.Spec) {
	encoded, err := spec.Encode()
	must(w.t, err)
	stored := secret{Data: map[string][]byte{clusterstate.SpecKey: encoded}}
	stored.Metadata.Annotations = map[string]string{clusterstate.SpecDigestAnnotation: spec.Digest()}
	w.locked(func() { w.clusters[len(w.clusters)-1].objects[specSecret], err = json.Marshal(stored) })
	must(w.t, err)
}

// order repeats an operator's order until it is taken.
func (m *machine) order(give func(context.Context, port) error) {
	m.t.Helper()
	var err error
	for range 3 {
		m.await("the power", func() bool { return true })
		ctx, cancel := context.WithTimeout(m.t.Context(), time.Minute)
		err = give(ctx, port{m.supervisor})
		cancel()
		if err == nil {
			return
		}
	}
	m.t.Fatal(err)
}

// withFaults runs a scenario once as it is. Then it runs it again and again, with one call
// into the system failing, or followed by a power cut. Only calls after setUp are chosen.
func withFaults(t *testing.T, setUp, scenario func(*world)) {
	const rounds = 24
	var calls int
	random := rand.New(rand.NewPCG(1, 2))
	for round := range rounds + 1 {
		synctest.Test(t, func(t *testing.T) {
			w := &world{t: t, powerCut: round%2 == 0}
			setUp(w)
			w.locked(func() {
				w.calls = 0
				if round > 0 {
					w.faultAt = 1 + random.IntN(calls)
				}
			})
			scenario(w)
			w.locked(func() { calls = cmp.Or(calls, w.calls) })
		})
	}
}

func threeServe(w *world) {
	w.start(planes...)
	w.awaitServing(clusterOf(planes...))
}

func (w *world) expectOneClusterAndNoDataSetAside() {
	w.t.Helper()
	w.locked(func() {
		if len(w.clusters) != 1 || len(w.machines[0].aside) > 0 {
			w.t.Errorf("after a fault of %q: %d clusters, and the first machine has set data aside %d times", w.fault, len(w.clusters), len(w.machines[0].aside))
		}
	})
}

func TestALoneControlPlaneBootstraps(t *testing.T) {
	withFaults(t, func(*world) {}, func(w *world) {
		w.start(planes[0])
		w.awaitServing(clusterOf(planes[0]))
		w.expectOneClusterAndNoDataSetAside()
	})
}

func TestThreeBootstrapOneClusterAndJoinIt(t *testing.T) {
	withFaults(t, func(*world) {}, func(w *world) {
		threeServe(w)
		w.expectOneClusterAndNoDataSetAside()
	})
}

func TestOneGrowsToThree(t *testing.T) {
	withFaults(t, func(w *world) {
		w.start(planes[0])
		w.awaitServing(clusterOf(planes[0]))
	}, func(w *world) {
		three := clusterOf(planes...)
		w.add(planes[1], three).boot()
		w.add(planes[2], three).boot()
		w.apply(three)
		w.awaitServing(three)
		w.expectOneClusterAndNoDataSetAside()
	})
}

func TestARestoreBringsBackTheSnapshotAndKeepsTheOldData(t *testing.T) {
	var snapshot bytes.Buffer
	withFaults(t, func(w *world) {
		threeServe(w)
		snapshot.Reset()
		must(w.t, port{w.machines[0].supervisor}.snapshot(w.t.Context(), &snapshot))
		w.locked(func() { w.clusters[0].objects["made later"] = []byte("{}") })
	}, func(w *world) {
		w.machines[1].order(func(ctx context.Context, p port) error {
			return p.restorer.stage(ctx, bytes.NewReader(snapshot.Bytes()))
		})
		for _, m := range w.machines {
			m.order(func(ctx context.Context, p port) error { return p.stop(ctx) })
		}
		for _, m := range w.machines {
			m.order(func(ctx context.Context, p port) error { return p.restore(ctx, memberapi.Restore{From: "cp2"}) })
		}
		w.awaitServing(clusterOf(planes...))
		w.locked(func() {
			for _, m := range w.machines {
				if m.data.objects["made later"] != nil || len(m.aside) == 0 || m.aside[0].cluster != w.clusters[0] {
					w.t.Errorf("after a fault of %q, %s serves the old data or has lost it", w.fault, m.name)
				}
			}
		})
	})
}

func TestSettingsThatDoNotWorkAreRolledBackOneMachineAtATime(t *testing.T) {
	withFaults(t, threeServe, func(w *world) {
		fatal := clusterOf(planes...)
		fatal.SANs = []string{fatalSAN}
		w.apply(fatal)
		w.await("the rollbacks", func() bool {
			var crashing, rolledBack int
			for _, m := range w.machines {
				// Settings with which a pod cannot even be made are rolled back too.
				why := m.supervisor.observe().specProblem
				if m.on && m.crashes() {
					crashing++
				} else if strings.Contains(why, "were rolled back (kube-apiserver keeps exiting)") || strings.Contains(why, "were rolled back ("+errInjected.Error()) {
					rolledBack++
				}
			}
			if crashing > 1 && w.fault == "" {
				w.t.Errorf("%d API servers are on trial together", crashing)
			}
			return rolledBack == len(w.machines)
		})
		w.awaitServing(fatal)
	})
}

func TestAMachineThatHasLostItsDataStartsNoEmptyCluster(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t}
		w.start(planes[0])
		w.awaitServing(clusterOf(planes[0]))
		m := w.machines[0]
		m.powerOff()
		m.data = nil
		must(t, m.mirrorData())
		m.boot()
		w.await("the wait", func() bool {
			return strings.Contains(m.supervisor.observe().message, "has held etcd data and has none now")
		})
		w.expectOneClusterAndNoDataSetAside()
	})
}

func TestARemovedMemberStopsAndKeepsItsData(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t}
		threeServe(w)
		w.machines[0].order(func(ctx context.Context, p port) error { return p.removeMember(ctx, memberapi.Removal{Name: "cp3"}) })
		m := w.machines[2]
		w.await("the stop", func() bool {
			return m.supervisor.observe().phase() == memberapi.Removed && len(m.pods) == 0 && m.data != nil
		})
	})
}

func TestALeapOfTheClockStopsWhatSignsUntilItIsOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t}
		w.start(planes[0])
		w.awaitServing(clusterOf(planes[0]))
		m := w.machines[0]
		w.locked(func() { m.clockFault = errors.New("the clock has leapt") })
		w.await("the halt", func() bool { return len(m.pods) == 0 && !m.controller })
		w.locked(func() { m.clockFault = nil })
		w.awaitServing(clusterOf(planes[0]))
	})
}

func TestAnImageOfOtherVersionsDoesNotJoin(t *testing.T) {
	for image, want := range map[[2]string]string{
		{"1.37.3", "3.7.5-0"}:  "cannot join with etcd 3.7, as cp",
		{"1.35.0", "3.5.37-0"}: "cannot join with Kubernetes 1.35.0, as cp",
	} {
		synctest.Test(t, func(t *testing.T) {
			w := &world{t: t}
			for _, row := range planes {
				w.add(row, clusterOf(planes...)).image = nodeconfig.Image{Kubernetes: "1.33.4", EtcdTag: "3.5.16-0"}
			}
			odd := w.machines[2]
			odd.image = nodeconfig.Image{Kubernetes: image[0], EtcdTag: image[1]}
			for _, m := range w.machines {
				m.boot()
			}
			w.await(want, func() bool { return strings.Contains(odd.supervisor.observe().message, want) && w.machines[1].serves() })
			w.locked(func() {
				if odd.data != nil || len(w.clusters[0].members) != 2 {
					t.Errorf("etcd has the members %v", w.clusters[0].members)
				}
			})
		})
	}
}

func TestEtcdTakesANewMinorVersionOnlyIfEveryMemberMay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t}
		for _, row := range planes {
			w.add(row, clusterOf(planes...)).image.EtcdTag = "3.5.37-0"
		}
		w.machines[2].image.EtcdTag = "3.5.16-0"
		for _, m := range w.machines {
			m.boot()
		}
		w.awaitServing(clusterOf(planes...))
		check := func(version string) error {
			return checkEtcdMembers(t.Context(), fakeEtcd{machine: w.machines[0]}, version)
		}
		err := check("3.6.18-0")
		if _, final := errors.AsType[preflight.Rejection](err); !final || !strings.Contains(err.Error(), "cp3 is in the way: etcd 3.6 needs 3.5.32") {
			t.Errorf("got %v", err)
		}
		w.machines[2].powerOff()
		err = check("3.6.18-0")
		if _, final := errors.AsType[preflight.Rejection](err); final || err == nil || !strings.Contains(err.Error(), "cp3 does not") {
			t.Errorf("with a member off: got %v", err)
		}
		must(t, check("3.5.38-0"))
	})
}
