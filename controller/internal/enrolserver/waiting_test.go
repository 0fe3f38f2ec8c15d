package enrolserver

import (
	"fmt"
	"slices"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/controller/internal/admission"
	"imgbuild/internal/api/clusterstate"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func TestAMachineThatKeepsAskingIsSeldomWritten(t *testing.T) {
	var last clusterstate.Waiting
	writes := 0
	for second := range 3600 {
		if entry, due := nextEntry(last, admission.Claim{DeviceID: "d", Waiting: &last}, "box", "why", noon.Add(time.Duration(second)*time.Second)); due {
			last, writes = entry, writes+1
			last.ApprovedAs = "given"
		}
	}
	if writes != 12 || !last.FirstSeen.Equal(noon) {
		t.Errorf("an hour took %d writes, and left %+v", writes, last)
	}
	entry, due := nextEntry(last, admission.Claim{DeviceID: "d", Waiting: &last}, "box", "another reason", last.LastSeen.Add(changeInterval))
	if !due || entry.ApprovedAs != "given" {
		t.Errorf("a new reason is written: %t, as %+v", due, entry)
	}
}

func TestStaleEntries(t *testing.T) {
	entry := func(id, approvedAs string, age time.Duration) storedWaiting {
		return storedWaiting{Record: clusterstate.Waiting{DeviceID: id, ApprovedAs: approvedAs, FirstSeen: noon.Add(-age), LastSeen: noon.Add(-age)}}
	}
	entries := []storedWaiting{
		entry("past the cap", "", 0), entry("admitted", "box", 2*time.Minute), entry("gone", "", time.Hour),
		entry("approved and off", "box", 24*time.Hour), entry("approved long ago", "box", 8*24*time.Hour),
	}
	for i := range maxWaiting - 1 {
		entries = append(entries, entry(fmt.Sprint(i), "", time.Minute))
	}
	var got []string
	for _, stored := range stale(entries, func(id string) bool { return id == "admitted" }, noon) {
		got = append(got, stored.Record.DeviceID)
	}
	if want := []string{"approved long ago", "gone", "admitted", "past the cap"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestALeaseRunsOutByTheClustersClock(t *testing.T) {
	for _, skew := range []time.Duration{-time.Hour, time.Hour} {
		lease := &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{ManagedFields: []metav1.ManagedFieldsEntry{{Time: new(metav1.NewTime(noon))}}},
			Spec:       coordinationv1.LeaseSpec{LeaseDurationSeconds: new(int32(40)), RenewTime: new(metav1.NewMicroTime(noon.Add(skew)))},
		}
		if hasRunOut(lease, noon.Add(39*time.Second)) || !hasRunOut(lease, noon.Add(41*time.Second)) {
			t.Errorf("a node's clock that is off by %s counts", skew)
		}
	}
}
