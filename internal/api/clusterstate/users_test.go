package clusterstate

import "testing"

func TestARevocationEndsOneGenerationOfOneName(t *testing.T) {
	var ledger Revocations
	first := ledger.UserNamed("ana")
	revoked := Revocations{Users: []RevokedUser{{User: first}}}
	ledger = ledger.Merge(revoked).Merge(revoked)
	second := ledger.UserNamed("ana")
	if len(ledger.Users) != 1 || ledger.IsEmpty() || !ledger.HoldsUser(Viewers, first.Group()) {
		t.Errorf("the ledger is %+v", ledger)
	}
	if ledger.HoldsUser(second.Group(), ledger.UserNamed("an").Group()) {
		t.Error("a later credential, or another user's, is revoked too")
	}
}
