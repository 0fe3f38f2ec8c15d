package kubeadm

import (
	"fmt"
	"strings"
	"testing"

	"imgbuild/internal/api/clusterspec"
)

func TestAUsersOwnPoliciesReplaceOurs(t *testing.T) {
	tuning := Tuning{PodSecurity: "baseline", AuditLog: true}
	if ours := fmt.Sprint(Settings{Tuning: tuning}.apiServer()); !strings.Contains(ours, "audit-log-maxbackup") || !strings.Contains(ours, "pod-security-baseline") {
		t.Errorf("the API server has %s", ours)
	}
	tuning.APIServer.Args = map[string]string{clusterspec.AuditPolicyFlag: "/a", "audit-webhook-config-file": "/b", clusterspec.AdmissionFlag: "/c"}
	if theirs := fmt.Sprint(Settings{Tuning: tuning}.apiServer()); strings.Contains(theirs, policyDir) || strings.Contains(theirs, auditLogDir) {
		t.Errorf("the API server has %s", theirs)
	}
}
