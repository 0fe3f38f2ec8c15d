package audit

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func TestRepeatsShareALine(t *testing.T) {
	var out strings.Builder
	log := New(slog.New(slog.NewTextHandler(&out, nil)))
	for second := range 601 {
		log.recordAt(Event{Kind: ClientCSR, Outcome: "denied", Reason: "name-taken", Node: "box", Object: fmt.Sprint("csr-", second)},
			noon.Add(time.Duration(second)*time.Second))
	}
	if text := out.String(); strings.Count(text, "\n") != 2 || !strings.HasSuffix(text, "node=box object=csr-600 repeats=599\n") {
		t.Errorf("ten minutes of one denial gave:\n%s", text)
	}
}

func TestAFloodHidesNoChange(t *testing.T) {
	var out strings.Builder
	log := New(slog.New(slog.NewTextHandler(&out, nil)))
	for i := range 3 * lineBurst {
		log.recordAt(Event{Kind: Enrolment, Outcome: "waiting", Device: fmt.Sprint(i)}, noon)
	}
	for range 2 {
		log.recordAt(Event{Kind: Enrolment, Outcome: "admitted", Device: "known", Changed: true}, noon)
	}
	if waiting, admitted := strings.Count(out.String(), "waiting"), strings.Count(out.String(), "admitted"); waiting != lineBurst || admitted != 2 {
		t.Errorf("there are %d lines of strangers and %d of admissions", waiting, admitted)
	}
}
