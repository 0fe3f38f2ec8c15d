package clusterdir

import (
	"strings"
	"testing"
)

func TestFlagsThatRecordNothingOrNameAHiddenFileAreRefused(t *testing.T) {
	const (
		head = "version = 1\nname = 'a'\nendpoint = '192.0.2.10'\npod_subnet = '10.244.0.0/16'\nservice_subnet = '10.96.0.0/12'\n" +
			"dns_domain = 'cluster.local'\n[api_server.args]\n"
		policy = "audit-policy-file = '/etc/kubernetes/pki/policy.yaml'\n"
		log    = "audit-log-path = '/var/log/kubernetes/audit.log'\n"
		mount  = "[[api_server.mounts]]\nhost_path = '/var/log/kubernetes'\n"
	)
	for text, want := range map[string]string{
		policy:               "cluster.toml:7: api_server.args: with audit-policy-file alone",
		log:                  "without a policy",
		policy + log:         "no writable mount",
		policy + log + mount: "no writable mount",

		policy + log + mount + "writable = true": "",
		policy + "audit-log-path = '-'":          "",

		policy + "audit-webhook-config-file = '/a.yml'\n[[api_server.mounts]]\nhost_path = '/etc/a.yml'\nmount_path = '/a.yml'": "",

		"audit-policy-file = '/etc/audit/a.yaml'\naudit-log-path = '-'":                "cannot see /etc/audit/a.yaml",
		"encryption-provider-config = '/etc/kubernetes/enc/a.yaml'":                    "add /etc/kubernetes/enc/a.yaml to [[api_server.mounts]]",
		"[controller_manager.args]\ntls-cert-file = '/var/log/kubernetes/a'\n" + mount: "[[controller_manager.mounts]]",
		"oidc-ca-file = '/etc/ssl/certs/a.pem'\nruntime-config = 'api/all=true'":       "",
	} {
		_, err := CheckSettings("cluster.toml", []byte(head+text))
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
		// The admin of a running cluster must still be able to open its directory.
		if _, err := parseSettings("cluster.toml", []byte(head+text)); err != nil {
			t.Errorf("%q: %v", text, err)
		}
	}
}
