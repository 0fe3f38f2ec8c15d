package waves

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
)

// fleet is a cluster whose nodes all wait for the change "new".
type fleet []node

func newFleet(workers int, pools ...string) (f fleet) {
	for i := range workers + 3 {
		n := node{name: fmt.Sprintf("w%03d", i), ready: true, standing: clusterstate.SetupWaiting, change: "old", wanted: clusterstate.Setup{Pool: pools[i%len(pools)]}}
		if i >= workers {
			n.name, n.controlPlane, n.wanted.Pool = fmt.Sprint("cp", i), true, "controlplane"
		}
		f = append(f, n)
	}
	return f
}

// wave gives the orders that are due, which end in that standing. It returns the names.
func (f fleet) wave(end clusterstate.Standing) []string {
	orders := nextOrders(f, "new", "")
	for i, n := range f {
		if order, given := orders[n.name]; given {
			f[i].standing, f[i].change, f[i].isNew = end, order.Change, false
		}
	}
	return slices.Sorted(maps.Keys(orders))
}

func TestWavesGrowAndControlPlanesGoLastAndAlone(t *testing.T) {
	f := newFleet(47, "worker")
	var sizes []int
	for names := f.wave(clusterstate.SetupCurrent); len(names) > 0; names = f.wave(clusterstate.SetupCurrent) {
		if sizes = append(sizes, len(names)); strings.HasPrefix(names[0], "cp") != (len(sizes) > 8) {
			t.Errorf("wave %d is %v", len(sizes), names)
		}
	}
	if want := []int{1, 2, 4, 8, 10, 10, 10, 2, 1, 1, 1}; !slices.Equal(sizes, want) {
		t.Errorf("the waves have %v nodes, want %v", sizes, want)
	}
}

func TestEachPoolBeginsWithOneNode(t *testing.T) {
	f := newFleet(40, "a", "b")
	f.wave(clusterstate.SetupCurrent)
	if got := f.wave(clusterstate.SetupCurrent); !slices.Equal(got, []string{"w001", "w002", "w004"}) {
		t.Errorf("the second wave is %v", got)
	}
}

func TestATrialOrARollbackHaltsAllButNewNodes(t *testing.T) {
	for _, end := range []clusterstate.Standing{clusterstate.SetupTrying, clusterstate.SetupRefused} {
		f := newFleet(5, "worker")
		f.wave(end)
		f[0].ready, f[4].isNew = false, true
		if got := f.wave(clusterstate.SetupCurrent); !slices.Equal(got, []string{"w004"}) {
			t.Errorf("beside a node that is %s, %v get orders", end, got)
		}
	}
}

func TestANodeThatIsOffHoldsUpNoOther(t *testing.T) {
	f := newFleet(2, "worker")
	f[0].ready = false
	if got := f.wave(clusterstate.SetupCurrent); !slices.Equal(got, []string{"w001"}) {
		t.Errorf("%v get orders", got)
	}
	if orders := nextOrders(f, "new", clusterspec.MoveSwitching); len(orders) > 0 {
		t.Errorf("while the control planes move, there are the orders %v", orders)
	}
}
