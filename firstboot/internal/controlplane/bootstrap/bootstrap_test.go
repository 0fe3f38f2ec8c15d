package bootstrap

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"imgbuild/internal/api/memberapi"
)

var three = []string{"a", "b", "c"}

func fresh(name string) memberapi.Status {
	return memberapi.Status{Name: name, Phase: memberapi.Waiting, Listed: three}
}

func holder(name string, serving bool, restored int64) memberapi.Status {
	return memberapi.Status{Name: name, Phase: memberapi.Member, Listed: three, HeldData: true, Serving: serving, Restored: restored}
}

func TestDecide(t *testing.T) {
	type peers = []memberapi.Status
	a, b := Machine{Name: "a", Listed: three}, Machine{Name: "b", Listed: three}
	ordered, emptied, follower := b, a, a
	ordered.Ordered, emptied.HeldData = true, true
	follower.HeldData, follower.Follows, follower.Restored = true, "b", 5
	for name, test := range map[string]struct {
		self  Machine
		peers peers
		want  string
	}{
		"alone":                         {Machine{Name: "x"}, nil, "found"},
		"alone, and its data is gone":   {Machine{Name: "x", HeldData: true}, nil, "has held etcd data"},
		"alone, beside a cluster":       {Machine{Name: "x"}, peers{holder("a", false, 0)}, "the cluster of a"},
		"first, all fresh":              {a, peers{fresh("b"), fresh("c")}, "found"},
		"second, all fresh":             {b, peers{fresh("a"), fresh("c")}, "waits for a to found"},
		"one is silent":                 {a, peers{fresh("b")}, "waits for c to answer"},
		"another answers in its place":  {a, peers{fresh("b"), fresh("z")}, "waits for c to answer"},
		"one lists others":              {a, peers{fresh("b"), {Name: "c", Listed: []string{"0", "a", "c"}}}, "waits for c to list the same"},
		"one holds data":                {a, peers{fresh("b"), holder("c", false, 0)}, "the cluster of c"},
		"an unlisted one holds data":    {a, peers{fresh("b"), fresh("c"), holder("z", false, 0)}, "the cluster of z"},
		"one is about to found":         {a, peers{fresh("b"), {Name: "c", Listed: three, Phase: memberapi.Founding}}, "the cluster of c"},
		"first, and its data is gone":   {emptied, peers{fresh("b"), fresh("c")}, "has held etcd data"},
		"one serves":                    {a, peers{holder("c", true, 0)}, "join c"},
		"the later restore counts":      {a, peers{holder("b", true, 1), holder("c", true, 2)}, "join c"},
		"ordered":                       {ordered, nil, "found"},
		"ordered, and one holds data":   {ordered, peers{holder("c", false, 0)}, "the cluster of c"},
		"the old cluster still serves":  {follower, peers{holder("c", true, 5)}, "waits for b to serve the restored"},
		"the restored cluster serves":   {follower, peers{holder("c", true, 5), holder("b", true, 5)}, "join b"},
		"through another of its member": {follower, peers{holder("c", true, 6)}, "join c"},
	} {
		decision := Decide(test.self, test.peers)
		got := fmt.Sprint(decision.Reason)
		switch decision.Action {
		case Start:
			got = "found"
		case Join:
			got = "join " + test.peers[decision.Sponsor].Name
		}
		if got != test.want && (decision.Action != Wait || test.want == "found" || !strings.Contains(got, test.want)) {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

// box is a machine in a model of a site.
type box struct {
	on, hasData bool
	// side is its part of a partitioned network.
	side int
}

type site struct {
	names     []string
	boxes     []box
	foundings int
}

// visible returns the boxes that i can reach, itself included.
func (s *site) visible(i int) (indexes []int) {
	for j, other := range s.boxes {
		if other.on && other.side == s.boxes[i].side {
			indexes = append(indexes, j)
		}
	}
	return indexes
}

func (s *site) holders(among []int) int {
	return len(slices.DeleteFunc(among, func(i int) bool { return !s.boxes[i].hasData }))
}

// act has a box without data decide. A holder serves or not at random, as its etcd may.
func (s *site) act(i int, serves func() bool) {
	if !s.boxes[i].on || s.boxes[i].hasData {
		return
	}
	var peers []memberapi.Status
	for _, j := range s.visible(i) {
		peer := memberapi.Status{Name: s.names[j], Phase: memberapi.Waiting, Listed: s.names}
		if s.boxes[j].hasData {
			peer.Phase, peer.HeldData, peer.Serving = memberapi.Member, true, serves()
		}
		if j != i {
			peers = append(peers, peer)
		}
	}
	action := Decide(Machine{Name: s.names[i], Listed: s.names}, peers).Action
	s.boxes[i].hasData = action != Wait
	if action == Start {
		s.foundings++
	}
}

func TestNoOrderOfEventsFoundsTwice(t *testing.T) {
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		s := &site{boxes: make([]box, 3+2*random.IntN(2))}
		var all []int
		for i := range s.boxes {
			s.names, all = append(s.names, fmt.Sprint("cp", i)), append(all, i)
		}
		for range 200 {
			switch i, event := random.IntN(len(s.boxes)), random.IntN(20); {
			case event < 4:
				s.boxes[i].on = true
			case event < 5:
				s.boxes[i].on = false
			case event < 8:
				s.boxes[i].side = random.IntN(5) / 4
			case event < 10 && s.holders(slices.Clone(all)) > 1: // A wipe of the last copy does end the cluster.
				s.boxes[i].hasData = false
			default:
				s.act(i, func() bool { return random.IntN(2) == 0 })
			}
		}
		// Once all is well, every box is in the one cluster.
		for i := range s.boxes {
			s.boxes[i].on, s.boxes[i].side = true, 0
		}
		for _, i := range slices.Concat(all, all) {
			s.act(i, func() bool { return true })
		}
		if s.foundings != 1 || s.holders(all) != len(s.boxes) {
			t.Fatalf("seed %d: founded %d times, and ends as %+v", seed, s.foundings, s.boxes)
		}
	}
}
