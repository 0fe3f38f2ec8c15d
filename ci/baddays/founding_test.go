//go:build integration && e2e

package baddays

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/internal/api/diagnosis"
)

const (
	configMaps = "/api/v1/namespaces/default/configmaps"
	statePath  = "/var/lib/imgbuild/state.json"
)

// mustRun runs a command of imgbuild's that must succeed.
func (s *site) mustRun(t *testing.T, args ...string) {
	t.Helper()
	need.Output(t, s.lan.Command(t.Context(), need.Imgbuild(t), append(args, "--cluster", s.dir)...))
}

// waitClusterStatus waits until 'cluster status' has a phrase, or no longer has it.
func (s *site) waitClusterStatus(t *testing.T, phrase string, want bool) {
	t.Helper()
	need.Eventually(t, timeout, fmt.Sprintf("%q in the cluster's status to be %t", phrase, want), func() error {
		said := s.imgbuild(t, "cluster", "status")
		if strings.Contains(said, phrase) != want {
			return errors.New(said)
		}
		t.Log(said)
		return nil
	})
}

func (s *site) revision(t *testing.T) int64 {
	t.Helper()
	var list corev1.ConfigMapList
	need.Eventually(t, timeout, "the API", func() error { return s.api.Get(configMaps+"?limit=1", &list) })
	revision, err := strconv.ParseInt(list.ResourceVersion, 10, 64)
	must(t, err)
	return revision
}

func (s *site) reimageControlPlane(t *testing.T) {
	t.Helper()
	s.controlPlane.Reimage(t, s.controlPlaneImage)
	s.controlPlane.PowerOn(t)
	s.api.WaitFounded(t)
	waitReady(t, s.controlPlane)
}

func runs(t *testing.T, node *nsnode.Node, pod corev1.Pod) bool {
	t.Helper()
	id := strings.TrimPrefix(pod.Status.ContainerStatuses[0].ContainerID, "containerd://")
	return strings.Contains(node.Run(t, "ctr", "--namespace=k8s.io", "tasks", "list", "--quiet"), id)
}

func TestRestoringTwice(t *testing.T) {
	s := newSite(t)
	inventory := "name,labels,taints\nlate,rack=r7,example.com/late=yes:NoSchedule\n"
	must(t, os.WriteFile(filepath.Join(s.dir, "inventory.csv"), []byte(inventory), 0o644))
	s.mustRun(t, "cluster", "apply")
	snapshot := filepath.Join(t.TempDir(), "snapshot")
	s.mustRun(t, "cluster", "snapshot", "-o", snapshot)
	late := s.join(t, "late")

	t.Run("a worker that the snapshot lacks gets its row", func(t *testing.T) {
		// The controller must have started before the Node comes.
		late.SetCutOff(t, true)
		s.mustRun(t, "cluster", "restore", "--yes", snapshot)
		s.api.Expect(t, s.controlPlane.Shell, "timeout 5 bash -c ': </dev/tcp/127.0.0.1/10443'", "")
		late.SetCutOff(t, false)
		late.Run(t, "systemctl", "restart", "kubelet", "imgbuild-firstboot")
		node := s.api.WaitNode(t, "late", kube.Ready, kube.Labelled(map[string]string{"rack": "r7"}))
		if !slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == "example.com/late" }) {
			t.Errorf("its taints are %v", node.Spec.Taints)
		}
	})
	t.Run("the revision never goes back", func(t *testing.T) {
		for i := range 1000 {
			must(t, s.api.Create(configMaps, corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("write-", i)}}))
		}
		s.api.RunPod(t, "cp")
		before := s.revision(t)
		s.mustRun(t, "cluster", "restore", "--yes", snapshot)
		if after := s.revision(t); after <= before {
			t.Fatalf("it has gone from %d to %d", before, after)
		}
		s.api.RunPod(t, "cp")
	})
}

func TestAReimagedControlPlane(t *testing.T) {
	s := newSite(t)
	worker, revoked := s.join(t, "box"), s.join(t, "stolen")
	pod := s.api.RunPod(t, "box")
	snapshot := filepath.Join(t.TempDir(), "snapshot")

	t.Run("a node of an earlier release learns its founding", func(t *testing.T) {
		var system corev1.Namespace
		must(t, s.api.Get("/api/v1/namespaces/kube-system", &system))
		worker.Run(t, "systemctl", "stop", "imgbuild-firstboot")
		worker.Run(t, "sed", "-i", `/"founding"/d`, statePath)
		worker.Run(t, "systemctl", "start", "imgbuild-firstboot")
		s.api.Expect(t, worker.Shell, "cat "+statePath, string(system.UID))
		s.api.Expect(t, worker.Shell, "cat /proc/$(systemctl show -P MainPID kubelet)/cmdline", string(system.UID))
	})
	s.mustRun(t, "cluster", "snapshot", "-o", snapshot)
	s.mustRun(t, "nodes", "revoke", "stolen", "--yes")
	waitCode(t, revoked, diagnosis.Refused, "revoked")

	t.Run("workers keep their pods and say so", func(t *testing.T) {
		// Without its agent, the kubelet alone has to keep away.
		worker.Run(t, "systemctl", "stop", "imgbuild-firstboot")
		s.reimageControlPlane(t)
		worker.Run(t, "systemctl", "restart", "kubelet")
		s.api.Expect(t, worker.Shell, "journalctl --unit=kubelet --invocation=0 | grep -E 'x509|registered node'", "")
		worker.Run(t, "systemctl", "start", "imgbuild-firstboot")
		waitCode(t, worker, diagnosis.OtherFounding, "imgbuild cluster restore")
		waitCode(t, revoked, diagnosis.OtherFounding, "revoked")
		s.waitClusterStatus(t, "another founding of this cluster (box)", true)
	})
	if nodes := s.api.Nodes(t); len(nodes) != 1 || !runs(t, worker, pod) {
		t.Fatalf("the empty cluster has %d nodes, and the pod runs: %t", len(nodes), runs(t, worker, pod))
	}

	t.Run("a restore brings them back", func(t *testing.T) {
		newcomer := s.join(t, "newcomer")
		s.mustRun(t, "cluster", "restore", "--yes", snapshot)
		waitReady(t, worker)
		s.api.RunPod(t, "box")
		if !runs(t, worker, pod) {
			t.Error("the pod has ended")
		}
		s.api.WaitNode(t, "newcomer", kube.Ready) // It joined the founding that the restore has replaced.
		waitReady(t, newcomer)
		waitCode(t, revoked, diagnosis.Refused, "revoked")
		s.waitClusterStatus(t, "another founding", false)
	})
	t.Run("an approval moves one to the new founding", func(t *testing.T) {
		s.reimageControlPlane(t)
		s.waitClusterStatus(t, "another founding of this cluster (box", true)
		s.mustRun(t, "nodes", "approve", "box", "--yes")
		s.api.WaitNode(t, "box", kube.Ready)
		s.api.RunPod(t, "box")
	})
}
