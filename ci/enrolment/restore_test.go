//go:build integration && e2e

package enrolment

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
)

// TestDenialsOutlastARestore restores a snapshot from before each revocation.
func TestDenialsOutlastARestore(t *testing.T) {
	s := newSite(t, "")
	image := nsnode.Build(t, "worker", "--cluster", s.dir, "--name", "till")
	worker := nsnode.Start(t, s.lan, image, nsnode.Options{})
	s.api.WaitNode(t, "till", kube.Ready)
	replaced := s.join(t, s.newDevice("replaced"))
	revoked := s.join(t, s.newDevice("revoked"))
	snapshot := filepath.Join(t.TempDir(), "snapshot")
	s.run(t, "cluster", "snapshot", "-o", snapshot)

	s.api.RunPod(t, "till")
	wantContainers(t, worker, true)
	for _, name := range []string{"till", "replaced", "revoked"} {
		s.run(t, "nodes", "revoke", name, "--yes")
	}
	wantContainers(t, worker, false)
	s.run(t, "nodes", "readmit", "replaced", "--new-hardware")
	s.run(t, "nodes", "readmit", "till", "--new-hardware")
	nsnode.Start(t, s.lan, image, nsnode.Options{})
	s.api.WaitNode(t, "till", kube.Ready)
	admin := s.rotateAdmin(t)

	s.run(t, "cluster", "restore", "--yes", snapshot)
	admin.wantDenied(t)
	said, err := s.lan.Command(t.Context(), need.Imgbuild(t), "cluster", "restore", "--yes", snapshot, "--kubeconfig", admin.path).CombinedOutput()
	if err == nil || !strings.Contains(string(said), "this certificate is revoked") {
		t.Errorf("the old admin's restore gives %v: %s", err, said)
	}
	s.waitServing(t)
	for node, want := range map[*kubelet]string{replaced: asReplaced, revoked: asRevoked} {
		if got := node.try(t.Context(), "GET", "/api/v1/services", ""); got != want {
			t.Errorf("a read by %s is %s", node.name, got)
		}
	}
	s.run(t, "cluster", "apply")

	// The denial does not depend on the agent, which only gives the reason.
	s.controlPlane.Run(t, "systemctl", "stop", "imgbuild-firstboot")
	if got := admin.try(t.Context(), "GET", "/api/v1/pods", ""); got == allowed {
		t.Error("without the agent the old admin may read")
	}
	must(t, s.api.Get("/api/v1/pods", &struct{}{}))
}

func wantContainers(t *testing.T, node *nsnode.Node, running bool) {
	t.Helper()
	need.Eventually(t, 3*timeout, "the containers to run or to stop", func() error {
		tasks, err := node.Shell("ctr --namespace=k8s.io tasks list")
		if err == nil && strings.Contains(tasks, "RUNNING") != running {
			err = errors.New(tasks)
		}
		return err
	})
}
