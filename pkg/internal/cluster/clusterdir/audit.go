package clusterdir

import (
	"path"
	"slices"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/input/field"
)

const (
	auditPolicy  = "audit-policy-file"
	auditLog     = "audit-log-path"
	auditWebhook = "audit-webhook-config-file"
)

// checkAudit refuses audit flags with which the API server starts, and keeps no record.
func checkAudit(api clusterspec.Component) error {
	log := api.Args[auditLog]
	hasPolicy, hasOutput := api.Args[auditPolicy] != "", log != "" || api.Args[auditWebhook] != ""
	holdsLog := func(mount clusterspec.Mount) bool {
		return mount.Writable && field.Within(path.Clean(log), mount.MountPath)
	}
	switch {
	case hasPolicy && !hasOutput:
		return problem.New("with "+auditPolicy+" alone, the API server records nothing",
			`add `+auditLog+` = "/var/log/kubernetes/audit.log", and a writable mount of /var/log/kubernetes`)
	case hasOutput && !hasPolicy:
		return problem.New("without a policy, the API server writes no audit record", "add "+auditPolicy+", and a mount that holds the file")
	case log != "" && log != "-" && !field.Within(path.Clean(log), "/dev") && !slices.ContainsFunc(api.Mounts, holdsLog):
		return problem.New("no writable mount holds "+auditLog+", so the log is lost whenever the API server restarts",
			"add "+path.Dir(log)+" to [[api_server.mounts]], with writable = true")
	}
	return nil
}
