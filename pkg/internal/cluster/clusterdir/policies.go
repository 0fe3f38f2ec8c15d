package clusterdir

import (
	"path"
	"slices"
	"strings"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/input/field"
)

const (
	auditPolicy  = clusterspec.AuditPolicyFlag
	auditLog     = "audit-log-path"
	auditWebhook = "audit-webhook-config-file"
)

// checkAudit refuses audit flags with which the API server starts, and keeps no record.
func checkAudit(spec clusterspec.Spec) error {
	api := spec.APIServer
	log := api.Args[auditLog]
	hasPolicy, hasOutput := api.Args[auditPolicy] != "", log != "" || api.Args[auditWebhook] != ""
	holdsLog := func(mount clusterspec.Mount) bool {
		return mount.Writable && field.Within(path.Clean(log), mount.MountPath)
	}
	switch {
	case hasPolicy && !hasOutput:
		return problem.New("with "+auditPolicy+" alone, the API server records nothing",
			`add `+auditLog+` = "/var/log/kubernetes/audit.log", and a writable mount of /var/log/kubernetes`)
	case hasOutput && !hasPolicy && !spec.AuditLog:
		return problem.New("without a policy, the API server writes no audit record", "add "+auditPolicy+", and a mount that holds the file")
	case log != "" && log != "-" && !field.Within(path.Clean(log), "/dev") && !slices.ContainsFunc(api.Mounts, holdsLog):
		return problem.New("no writable mount holds "+auditLog+", so the log is lost whenever the API server restarts",
			"add "+path.Dir(log)+" to [[api_server.mounts]], with writable = true")
	}
	return nil
}

// parsePodSecurity returns the value of clusterspec.Spec.PodSecurity.
func parsePodSecurity(text string) (string, error) {
	switch level := strings.ToLower(strings.TrimSpace(text)); level {
	case "baseline", "restricted":
		return level, nil
	case "warn":
		return "", nil
	}
	return "", problem.Errorf("%.80q is not a level", text).WithRemedy(`write "baseline" or "restricted", or "warn" to refuse no pod`)
}

// checkAdmission refuses a level that would not be enforced: the API server reads one admission config.
func checkAdmission(spec clusterspec.Spec) error {
	if spec.PodSecurity == "" || spec.APIServer.Args[clusterspec.AdmissionFlag] == "" {
		return nil
	}
	return problem.Errorf("%s replaces the file that enforces pod_security", clusterspec.AdmissionFlag).
		WithRemedy("configure the PodSecurity plugin in your file, and remove the key pod_security")
}
