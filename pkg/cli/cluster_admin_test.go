package cli_test

import (
	"os"
	"strings"
	"testing"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/memberapi"
)

func (s *stage) adminFingerprint() string {
	api, err := s.directory().API()
	s.must(err)
	return clusterstate.Fingerprint(api.Certificate())
}

func TestRotateAdmin(t *testing.T) {
	s := newStage(t)
	first := s.adminFingerprint()
	backup, err := os.ReadFile(s.directory().AdminPath())
	s.must(err)

	s.members["cp-1"].refuses = memberapi.RouteAddRevocations
	s.says(1, "nothing was changed", "cluster rotate-admin")
	if ledger, _ := s.directory().Revocations(); s.adminFingerprint() != first || !ledger.IsEmpty() {
		t.Fatalf("a rotation that no control plane takes has changed the directory: %+v", ledger)
	}

	s.members["cp-1"].refuses = ""
	s.says(0, "denied by cp-1", "cluster rotate-admin")
	second := s.adminFingerprint()
	// A directory from a backup does not have the credential that is in use.
	s.must(os.WriteFile(s.directory().AdminPath(), backup, 0o600))
	s.says(0, "denied by cp-1", "cluster rotate-admin")

	ledger, err := s.directory().Revocations()
	s.must(err)
	if !ledger.HoldsCertificate(first) || !ledger.HoldsCertificate(second) || ledger.HoldsCertificate(s.adminFingerprint()) {
		t.Errorf("the directory has the revocations %+v", ledger)
	}
	if stored := s.record(clusterstate.RevocationsName); !strings.Contains(stored, `"sha256":"`+second) {
		t.Errorf("the API has %s", stored)
	}
	if info, err := os.Stat(s.directory().AdminPath()); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the kubeconfig is %v, %v", info, err)
	}
}
