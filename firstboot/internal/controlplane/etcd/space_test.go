package etcd

import (
	"strings"
	"testing"
	"time"
)

func TestTheRevisionRisesWithEachRestore(t *testing.T) {
	const snapshot, writes = 500, 1000
	now := time.Date(2027, 5, 3, 0, 0, 0, 0, time.UTC)
	first := revisionAfterRestore(now, snapshot)
	ofLaterSnapshot := revisionAfterRestore(now.Add(time.Second), first+writes)
	onNewDisk := revisionAfterRestore(now.Add(2*time.Second), snapshot)
	withClockBehind := revisionAfterRestore(now.Add(-time.Hour), onNewDisk+writes)
	seen := int64(snapshot)
	for i, revision := range []int64{first, ofLaterSnapshot, onNewDisk, withClockBehind} {
		if revision <= seen {
			t.Errorf("restore %d goes from %d to %d", i+1, seen, revision)
		}
		seen = revision + writes
	}
}

func TestWhatADatabaseNeeds(t *testing.T) {
	own, others, gone := []Alarm{{"1", noSpace}}, []Alarm{{"2", noSpace}}, []Alarm{{"3", noSpace}}
	for name, test := range map[string]struct {
		size, inUse                int64
		alarms                     []Alarm
		compact, defragment, clear bool
		problem                    string
	}{
		"small":                {size: 400, inUse: 10},
		"fragmented":           {size: 600, inUse: 100, defragment: true},
		"large":                {size: 850, inUse: 840, compact: true, problem: "over 80%"},
		"full of live data":    {size: 1000, inUse: 995, alarms: own, compact: true, problem: "NOSPACE"},
		"full, after deleting": {size: 1000, inUse: 900, alarms: own, compact: true, defragment: true, problem: "NOSPACE"},
		"shrunk":               {size: 500, inUse: 500, alarms: own, compact: true, clear: true, problem: "NOSPACE"},
		"another's alarm":      {size: 500, inUse: 500, alarms: others, compact: true, problem: "NOSPACE"},
		"a snapshot's alarm":   {size: 500, inUse: 500, alarms: gone, compact: true, clear: true, problem: "NOSPACE"},
		"corrupt":              {size: 100, inUse: 100, alarms: []Alarm{{"1", "CORRUPT"}}, problem: "cluster restore"},
	} {
		s := Space{Header: Header{Member: "1"}, Size: test.size, InUse: test.inUse, Quota: 1000, Alarms: test.alarms}
		clears := len(s.ClearableAlarms([]Member{{ID: "1"}, {ID: "2"}})) > 0
		if s.NeedsCompaction() != test.compact || s.NeedsDefragmentation() != test.defragment || clears != test.clear {
			t.Errorf("%s: compact %t, defragment %t, clear %t", name, s.NeedsCompaction(), s.NeedsDefragmentation(), clears)
		}
		if got := s.Problem(); !strings.Contains(got, test.problem) || (got == "") != (test.problem == "") {
			t.Errorf("%s: got %q", name, got)
		}
	}
}
