package upgrade

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/pkg/nodeconfig"
)

// fleet has three control planes, and then workers of two blueprints.
type fleet struct {
	clusterstate.Rollout
	nodes map[string]standing
	now   time.Time
}

func newFleet(workers int) *fleet {
	f := &fleet{nodes: map[string]standing{}, now: time.Unix(1e9, 0), Rollout: clusterstate.Rollout{
		Orders: clusterstate.Orders{ID: "id"}, Wave: 4, MaxFailures: 2, Timeout: time.Hour,
		Targets: []clusterstate.Target{{Sequence: 2, Commit: "cp"}, {Sequence: 2, Commit: "till"}, {Sequence: 2, Commit: "store"}},
	}}
	for i := range 3 + workers {
		turn := clusterstate.Turn{Name: fmt.Sprint("n", i), Role: nodeconfig.ControlPlane}
		if i >= 3 {
			turn.Role, turn.Target = nodeconfig.Worker, 1+i%2
		}
		f.Nodes, f.nodes[turn.Name] = append(f.Nodes, turn), standing{ready: true, controlPlane: i < 3}
	}
	return f
}

func (f *fleet) step(by time.Duration) {
	f.now = f.now.Add(by)
	f.Rollout = advance(f.Rollout, f.nodes, f.now)
}

// act has a node do the next thing that its turn asks for.
func (f *fleet) act(turn clusterstate.Turn, broken bool) {
	node := f.nodes[turn.Name]
	switch {
	case !node.ready:
	case turn.Step == clusterstate.StepDownload:
		node.report.Order, node.report.Phase = f.ID, clusterstate.PhaseDownloaded
	case turn.Step == clusterstate.StepDrain:
		node.drained = true
	case turn.Step == clusterstate.StepReboot && broken:
		node.report.Phase, node.report.Problem = clusterstate.PhaseFailed, "it was rolled back"
	case turn.Step == clusterstate.StepReboot && node.report.Phase != clusterstate.PhaseOnTrial:
		node.report.Running.Commit, node.report.Phase = f.Targets[turn.Target].Commit, clusterstate.PhaseOnTrial
	case turn.Step == clusterstate.StepReboot:
		node.report.Phase = ""
	}
	f.nodes[turn.Name] = node
}

// Nodes act in any order, go off and on, and fail.
func TestOrderHoldsWhateverNodesDo(t *testing.T) {
	var finished, halted int
	for seed := range uint64(100) {
		random, f := rand.New(rand.NewPCG(seed, 0)), newFleet(20)
		for round := range 400 {
			turn := f.Nodes[random.IntN(len(f.Nodes))]
			if node := f.nodes[turn.Name]; random.IntN(40) == 0 || !node.ready {
				node.ready = !node.ready || round > 150
				f.nodes[turn.Name] = node
			}
			for _, turn := range f.Nodes {
				if turn.Step.Moving() && random.IntN(3) == 0 {
					f.act(turn, random.IntN(60) == 0)
				}
			}
			before := f.Rollout
			f.step(time.Second)
			if err := f.check(before); err != nil {
				t.Fatalf("seed %d, round %d: %v: %+v", seed, round, err, f.Rollout)
			}
		}
		if f.Halted != "" {
			halted++
		} else if finished++; f.Count(clusterstate.StepPending)+f.Moving() > 0 || f.Count(clusterstate.StepFailed) >= f.MaxFailures {
			t.Fatalf("seed %d: it is neither halted nor done: %+v", seed, f.Rollout)
		}
	}
	if finished < 10 || halted < 10 {
		t.Errorf("%d finished and %d halted, which tests too little", finished, halted)
	}
}

func (f *fleet) check(before clusterstate.Rollout) error {
	proven, controlPlanesDone, controlPlanesUp := map[int]bool{}, true, true
	for _, turn := range f.Nodes {
		proven[turn.Target] = proven[turn.Target] || turn.Step == clusterstate.StepDone
		if turn.Role == nodeconfig.ControlPlane {
			controlPlanesDone = controlPlanesDone && turn.Step == clusterstate.StepDone
			controlPlanesUp = controlPlanesUp && f.nodes[turn.Name].ready
		}
	}
	for i, turn := range f.Nodes {
		was, node, isWorker := before.Nodes[i].Step, f.nodes[turn.Name], turn.Role == nodeconfig.Worker
		if turn.Step == was && !turn.Step.Moving() {
			continue
		}
		started := was == clusterstate.StepPending && turn.Step.Moving()
		for rule, broken := range map[string]bool{
			"moves beside others":                       turn.Step.Moving() && (!isWorker || !proven[turn.Target]) && f.Moving() > 1,
			"is in too large a wave":                    f.Moving() > f.Wave,
			"starts before the control planes are done": started && isWorker && !controlPlanesDone,
			"starts while a control plane is off":       started && !isWorker && !controlPlanesUp,
			"starts while it is off":                    started && !node.ready,
			"goes on after a halt":                      before.Halted != "" && turn.Step != was && turn.Step.Moving(),
			"reboots undrained":                         turn.Step == clusterstate.StepReboot && !node.drained,
			"is done while on trial":                    turn.Step == clusterstate.StepDone && node.report.Phase != "",
			"has failed and halts nothing":              turn.Step == clusterstate.StepFailed && (!isWorker || !proven[turn.Target]) && f.Halted == "",
		} {
			if broken {
				return fmt.Errorf("%s %s", turn.Name, rule)
			}
		}
	}
	return nil
}

func TestEachStepHasItsTimeoutButASlowDownloadHasNone(t *testing.T) {
	for acts, want := range map[int]string{0: "its download was stuck for 1h0m0s (its agent has yet to answer)",
		1: "it did not drain in 1h", 2: "it was not Ready on release 2 within 1h"} {
		f := newFleet(0)
		f.step(0)
		for range acts {
			f.act(f.Nodes[0], false)
			f.step(0)
		}
		f.step(time.Second)
		f.step(59 * time.Minute)
		if f.Halted != "" {
			t.Errorf("it halted early: %s", f.Halted)
		}
		f.step(2 * time.Minute)
		if !strings.Contains(f.Halted, "the control plane n0 failed: "+want) {
			t.Errorf("got %q, want %q", f.Halted, want)
		}
	}
	f := newFleet(0)
	f.nodes["n0"] = standing{ready: true, report: clusterstate.NodeRelease{Order: f.ID, Phase: clusterstate.PhaseDownloading}}
	for range 3 {
		f.step(24 * time.Hour)
	}
	if f.Nodes[0].Step != clusterstate.StepDownload {
		t.Errorf("a slow download ended as %+v", f.Nodes[0])
	}
}

func TestRollbackTakesTheWorkersFirst(t *testing.T) {
	f := newFleet(6)
	f.Rollback = true
	for range 100 {
		for _, turn := range f.Nodes {
			f.act(turn, false)
		}
		f.step(time.Second)
	}
	var waves []int
	for _, turn := range f.Nodes {
		waves = append(waves, turn.Wave)
	}
	if got := fmt.Sprint(waves); got != "[3 4 5 1 1 1 1 2 2]" {
		t.Errorf("the waves are %s", got)
	}
}
