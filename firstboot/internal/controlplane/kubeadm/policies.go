package kubeadm

import (
	"cmp"
	_ "embed"
	"fmt"
	"os"
	"slices"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/sys/fileio"
)

const (
	// policyDir is below pkiDir, which the API server's pod sees already.
	policyDir       = pkiDir + "/policies"
	auditPolicyPath = policyDir + "/audit.yaml"
	auditLogDir     = "/var/log/kube-apiserver"
)

var (
	//go:embed policies/audit.yaml
	auditPolicy []byte
	//go:embed policies/pod-security.yaml
	podSecurityFormat string
)

// BuiltIn returns the part of a Tuning that only switches imgbuild's own policies on. That needs no trial.
func (t Tuning) BuiltIn() Tuning { return Tuning{PodSecurity: t.PodSecurity, AuditLog: t.AuditLog} }

func (t Tuning) enforcedLevel() string { return cmp.Or(t.PodSecurity, "privileged") }

// podSecurityPath differs for each level, so that a change of the level restarts the API server.
func (t Tuning) podSecurityPath() string {
	return policyDir + "/pod-security-" + t.enforcedLevel() + ".yaml"
}

func (t Tuning) usesOwnAuditPolicy() bool {
	return t.AuditLog && t.APIServer.Args[clusterspec.AuditPolicyFlag] == ""
}

func (t Tuning) policyArguments() []argument {
	args := []argument{{clusterspec.AdmissionFlag, t.podSecurityPath()}}
	if !t.usesOwnAuditPolicy() {
		return args
	}
	return append(args, argument{clusterspec.AuditPolicyFlag, auditPolicyPath}, argument{"audit-log-path", auditLogDir + "/audit.log"},
		argument{"audit-log-maxsize", "20"}, argument{"audit-log-maxbackup", "10"}, argument{"audit-log-compress", "true"})
}

func (t Tuning) policyVolumes() []volume {
	isTaken := slices.ContainsFunc(t.APIServer.Mounts, func(m clusterspec.Mount) bool { return m.MountPath == auditLogDir })
	if !t.usesOwnAuditPolicy() || isTaken {
		return nil
	}
	return []volume{{Name: "audit-log", HostPath: auditLogDir, MountPath: auditLogDir}}
}

func (m *Machine) writePolicies(t Tuning) error {
	podSecurity := fmt.Appendf(nil, podSecurityFormat, t.enforcedLevel(), cmp.Or(t.PodSecurity, "baseline"))
	if _, err := fileio.Keep(m.path(t.podSecurityPath()), podSecurity, 0o600); err != nil || !t.usesOwnAuditPolicy() {
		return err
	}
	if _, err := fileio.Keep(m.path(auditPolicyPath), auditPolicy, 0o600); err != nil {
		return err
	}
	return os.MkdirAll(m.path(auditLogDir), 0o700)
}
