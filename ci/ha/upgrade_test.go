//go:build integration

package ha

import (
	"strings"
	"testing"
)

// wantNoRebootWithout asks a control plane for a rollback while one of the other two is off. A node
// in namespaces has no deployments, so a script stands in for ostree, and the way ends before it is needed.
func (s *site) wantNoRebootWithout(t *testing.T, name, off string) {
	t.Helper()
	running, before := strings.Repeat("a", 64), strings.Repeat("b", 64)
	node := s.nodes[name]
	node.WriteFile(t, "/run/stand-in/ostree", []byte("#!/bin/sh\nprintf '* imgbuild "+running+".0\\n  imgbuild "+before+".0\\n'\n"))
	node.WriteFile(t, "/var/lib/imgbuild/upgrade.json",
		[]byte(`{"version":1,"running":{"commit":"`+running+`"},"previous":{"commit":"`+before+`","kubernetes":"1.34.0","etcd":"3.5.0"}}`))
	said, err := node.Shell("chmod +x /run/stand-in/ostree; touch /run/ostree-booted; trap 'rm /run/ostree-booted /var/lib/imgbuild/upgrade.json' EXIT; " +
		"PATH=/run/stand-in:$PATH imgbuild-firstboot upgrade --rollback --no-drain")
	if err == nil || !strings.Contains(said, "a reboot would cost etcd its quorum, as "+off+" is down") {
		t.Errorf("the rollback ended with %v: %s", err, said)
	}
}
