package clusterstate

import (
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestAnOldCopyNeverUndoesARevocation(t *testing.T) {
	box := Subject{Node: "box"}
	snapshot := Revocations{}.With(Revocation{Subject: box}).With(Revocation{Subject: box, Lifted: true})
	later := snapshot.With(Revocation{Subject: box})
	if snapshot.Holds(box) || !snapshot.Merge(later).Holds(box) || !later.Merge(snapshot).Holds(box) {
		t.Errorf("the snapshot has %+v, and with the later copy %+v", snapshot, snapshot.Merge(later))
	}
}

func TestCopiesMergeInAnyOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	subjects := []Subject{{Node: "a"}, {Node: "b"}, {FleetKey: "a"}}
	var copies [3]Revocations
	for step := range 500 {
		i := random.IntN(len(copies))
		if random.IntN(3) == 0 {
			copies[i] = copies[i].Merge(copies[random.IntN(len(copies))])
		} else {
			copies[i] = copies[i].With(Revocation{Subject: subjects[random.IntN(len(subjects))], Lifted: random.IntN(2) == 0, Time: time.Unix(int64(step), 0)})
		}
		a, b, c := copies[0], copies[1], copies[2]
		if one, other := a.Merge(b).Merge(c), c.Merge(a.Merge(a)).Merge(b); !reflect.DeepEqual(one, other) {
			t.Fatalf("one order gives %+v and another %+v", one, other)
		}
	}
}

func TestARecordOfAnotherVersionIsRefused(t *testing.T) {
	if _, err := Decode[Revocations](`{"version": 2, "entries": "new"}`); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("got %v", err)
	}
}
