//go:build integration

package ha

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"imgbuild/internal/stack"
)

// wantNoRebootWithout asks a control plane for a rollback while one of the other two is off. A node
// in namespaces has no deployments, so a script stands in for ostree, and the way ends before it is needed.
func (s *site) wantNoRebootWithout(t *testing.T, name, off string) {
	t.Helper()
	running, before := strings.Repeat("a", 64), strings.Repeat("b", 64)
	node := s.nodes[name]
	node.WriteFile(t, "/run/stand-in/ostree", []byte("#!/bin/sh\nprintf '* imgbuild "+running+".0\\n  imgbuild "+before+".0\\n'\n"))
	node.WriteFile(t, "/var/lib/imgbuild/upgrade.json",
		[]byte(`{"version":1,"running":{"commit":"`+running+`"},"previous":{"commit":"`+before+`","managesKeys":true,"kubernetes":"`+stack.Default().Kubernetes+`","etcd":"`+stack.Default().Etcd+`"}}`))
	said, err := node.Shell("chmod +x /run/stand-in/ostree; touch /run/ostree-booted; trap 'rm /run/ostree-booted /var/lib/imgbuild/upgrade.json' EXIT; " +
		"PATH=/run/stand-in:$PATH imgbuild-firstboot upgrade --rollback --no-drain")
	if err == nil || !strings.Contains(said, "a reboot would cost etcd its quorum, as "+off+" is down") {
		t.Errorf("the rollback ended with %v: %s", err, said)
	}
}

// testPreflight runs what a control plane runs before it keeps a release, beside the cluster that serves.
func (s story) testPreflight(t *testing.T) {
	node, holder := s.nodes["cp2"], s.waitHolder(t, "")
	// Nothing answers this webhook, so no role can be changed while it is there.
	const hooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
	must(t, s.api.Delete("/apis/rbac.authorization.k8s.io/v1/clusterroles/system:heapster"))
	must(t, s.api.Create(hooks, json.RawMessage(`{"metadata": {"name": "strict"}, "webhooks": [{"name": "strict.example.test", "sideEffects": "None",
		"admissionReviewVersions": ["v1"], "clientConfig": {"url": "https://192.0.2.1/"},
		"rules": [{"apiGroups": ["rbac.authorization.k8s.io"], "apiVersions": ["*"], "resources": ["clusterroles"], "operations": ["*"]}]}]}`)))
	if said := node.Run(t, "imgbuild-firstboot", "preflight"); strings.Count(said, "on a copy of the data") != 4 {
		t.Errorf("it says %s", said)
	}
	must(t, s.api.Delete(hooks+"/strict"))

	// The agent reads its record only when it starts.
	const path = "/var/lib/imgbuild/member.json"
	record := node.ReadFile(t, path)
	node.WriteFile(t, path, regexp.MustCompile(`"good": *\{`).ReplaceAll(record, []byte(`"good": {"apiServer": {"args": {"feature-gates": "Gone=true"}},`)))
	said, err := node.Shell("imgbuild-firstboot preflight")
	node.WriteFile(t, path, record)
	if err == nil || !regexp.MustCompile(`kube-apiserver v\S+ refuses its flags or the data: .*unrecognized feature gate: Gone`).MatchString(said) {
		t.Errorf("with a feature gate that is gone, it ends with %v: %s", err, said)
	}
	if left := node.Run(t, "ctr", "--namespace=k8s.io", "containers", "list", "--quiet"); strings.Contains(left, "preflight") || s.count("cp2", "/var/lib/etcd/*") != 1 {
		t.Errorf("it has left files, or one of the containers %s", left)
	}
	s.waitMembers(t, three...)
	if now := s.waitHolder(t, ""); now != holder {
		t.Errorf("the endpoint has moved from %s to %s", holder, now)
	}
}
