//go:build integration && e2e

package ha

import (
	"testing"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/nsnode"
)

func TestWorkerJoinsByMDNSName(t *testing.T) {
	s := newSite(t, "shop.local", rows("cp1")+"w1,worker,SN-w1,\n")
	s.image = nsnode.Build(t, "controlplane", "--cluster", s.dir)
	s.start("cp1", s.image)
	s.start("w1", nsnode.Build(t, "worker", "--cluster", s.dir))
	s.apiAt(t, s.lan, addressOf("cp1")).WaitNode(t, "w1", kube.Ready)
	s.waitSays(t, "w1", "is a node of https://shop.local:6443")
	for _, name := range []string{"w1", "cp1"} {
		s.api.Expect(t, s.nodes[name].Shell, "getent ahosts shop.local", addressOf("cp1"))
	}

	s.start("second", s.image)
	s.waitSays(t, "second", "another machine (cp1) already has the cluster's endpoint")
	s.wantNoEtcd(t, "second")
}
