//go:build integration

package enrolment

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/enrol"
)

func (s *site) testLimits(t *testing.T) {
	s.newDevice("large").withSerial(strings.Repeat("x", enrol.MaxRequestSize)).expect(t, enrol.Refused, "larger than the limit of 16 KiB")
	s.newDevice("loud").withSerial("\x1b[2J").expect(t, enrol.Refused, "printable")

	// untilBusy has devices ask until one is not answered with a decision.
	untilBusy := func(next func() *device, phrase string) {
		t.Helper()
		for range 1000 {
			d := next()
			answer, err := d.Enrol(t.Context(), d.facts)
			must(t, err)
			if check(answer, enrol.Busy, phrase) == nil {
				return
			}
		}
		t.Fatalf("no answer had %q", phrase)
	}
	nagging := s.newDevice("nagging").withToken("")
	untilBusy(func() *device { return nagging }, "asks too often")
	untilBusy(func() *device { return s.newDevice("flood").withToken("") }, "is full")
	if count := len(records[clusterstate.Waiting](t, s, clusterstate.KindWaiting)); count > 150 {
		t.Errorf("strangers have made the list %d long", count)
	}

	// Machines with a credential still get in, or onto the list.
	s.newDevice("despite").expect(t, enrol.Admitted)
	second := s.newDevice("despite")
	second.expect(t, enrol.Waiting, "--name OTHER")
	if !slices.ContainsFunc(records[clusterstate.Waiting](t, s, clusterstate.KindWaiting), func(w clusterstate.Waiting) bool { return w.DeviceID == second.id() }) {
		t.Error("a machine with the fleet key is not listed")
	}
}

func (s *site) testAudit(t *testing.T) {
	const refusals = `imgbuild_decisions_total{kind="enrolment",outcome="refused",reason="control-plane-name"}`
	persistent := s.newDevice(controlPlaneName)
	persistent.expect(t, enrol.Refused)
	before := s.metric(t, refusals)
	for range 5 {
		persistent.expect(t, enrol.Refused)
	}
	if after := s.metric(t, refusals); after != before+5 {
		t.Errorf("five refusals took the counter from %v to %v", before, after)
	}

	d := s.newDevice("audited").withToken(s.token(t))
	minted := tokenOf(t, d.expect(t, enrol.Admitted).Kubeconfig)
	s.withToken(t, minted).wantCertificate(t, clientRequest("audited", newKey()))
	var journal string
	need.Eventually(t, timeout, "the audit lines", func() error {
		journal = s.controlPlane.Run(t, "journalctl", "--output=cat", "--unit="+clusterstate.ControllerUnit)
		for _, line := range []string{
			"kind=enrolment outcome=admitted reason=token node=audited device=" + d.id() + " from=192.168.77.1 credential=token:" + d.facts.Token[:6],
			"kind=client-csr outcome=approved reason=enrolled node=audited requester=system:bootstrap:" + minted[:6],
		} {
			if !strings.Contains(journal, line) {
				return fmt.Errorf("there is no %q", line)
			}
		}
		return nil
	})
	if count := strings.Count(journal, persistent.id()); count != 1 {
		t.Errorf("six equal refusals have %d lines", count)
	}
	if strings.Contains(journal, minted[7:]) || strings.Contains(journal, d.facts.Token[7:]) {
		t.Error("the journal holds a token")
	}
	for _, series := range []string{
		"imgbuild_machines", "process_resident_memory_bytes", `imgbuild_decision_duration_seconds_count{kind="enrolment"}`,
		`imgbuild_decisions_total{kind="client-csr",outcome="approved",reason="enrolled"}`,
	} {
		if s.metric(t, series) <= 0 {
			t.Errorf("%s is not positive", series)
		}
	}
	need.Eventually(t, timeout, "the count of waiting machines", func() error {
		if got, want := s.metric(t, "imgbuild_waiting_machines"), len(records[clusterstate.Waiting](t, s, clusterstate.KindWaiting)); int(got) != want {
			return fmt.Errorf("it is %v, want %d", got, want)
		}
		return nil
	})
}
