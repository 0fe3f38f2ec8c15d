package cli_test

import (
	"strings"
	"testing"
	"time"

	"imgbuild/internal/api/clusterstate"
)

func readmittedWorker(fields string) string {
	return strings.TrimSuffix(joinedWorker, "}") + "," + fields + "}"
}

func TestAReadmissionExpires(t *testing.T) {
	s := newStage(t)
	s.setRecord("machine.w1", clusterstate.KindMachine, joinedWorker)
	day := func() string { return time.Now().UTC().Add(24 * time.Hour).Format(time.DateOnly) }
	first := day()
	said := s.run(0, "nodes", "readmit", "w1")
	if !strings.Contains(said, "until "+first) && !strings.Contains(said, "until "+day()) {
		t.Errorf("the command names no end: %s", said)
	}
	s.says(0, "once, until 2", "nodes list")
	s.says(0, "readmitted already", "nodes readmit w1")

	s.setRecord("machine.w1", clusterstate.KindMachine, readmittedWorker(`"readmit":"any-hardware","readmitExpires":"2020-01-02T03:04:00Z"`))
	s.says(0, "expired on 2020-01-02 03:04 UTC", "nodes list")
	s.says(0, "Readmitted w1", "nodes readmit w1 --new-hardware")
	s.says(0, "any machine, once, until 2", "nodes list")

	// The previous release stored no end.
	s.setRecord("machine.w1", clusterstate.KindMachine, readmittedWorker(`"readmit":"same-hardware"`))
	s.says(0, "once, with no end", "nodes list")
	s.run(0, "nodes", "readmit", "w1")
	s.says(0, "once, until 2", "nodes list")
}
