//go:build integration && e2e

package baddays

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/internal/api/diagnosis"
	"imgbuild/internal/testutil/testneed"
)

const etcdQuota = 40 << 20

func TestVarFills(t *testing.T) {
	s := newSite(t)
	worker := s.join(t, "box")
	t.Run("on a worker", func(t *testing.T) { s.testFullVar(t, "box", worker) })
	t.Run("on a control plane", func(t *testing.T) { s.testFullVar(t, "cp", s.controlPlane) })
}

func TestEtcdFills(t *testing.T) {
	s := newSite(t)
	addQuota := fmt.Sprintf(`s/^    - etcd$/&\n    - --quota-backend-bytes=%d/`, etcdQuota)
	s.controlPlane.Run(t, "sed", "-i", addQuota, "/etc/kubernetes/manifests/etcd.yaml")
	s.api.Expect(t, s.controlPlane.Shell, "grep -las 'quota-backend-byte[s]' /proc/[0-9]*/cmdline | grep .", "")
	t.Run("etcd is defragmented before it fills", s.testDefragmentation)
	t.Run("etcd's alarm is shown and cleared", s.testQuotaAlarm)
}

// giveOwnVar reboots a node with a /var of its own, since it would otherwise fill the host's disk.
func giveOwnVar(t *testing.T, node *nsnode.Node) {
	testneed.Programs(t, "mkfs.ext4")
	node.PowerCut(t)
	disk := filepath.Join(t.TempDir(), "var.ext4")
	need.Output(t, exec.Command("mkfs.ext4", "-q", "-d", node.Disk("/var"), disk, "3G"))
	need.Output(t, exec.Command("mount", "-o", "loop", disk, node.Disk("/var")))
	// The node keeps its own copy of the mount.
	defer func() { must(t, unix.Unmount(node.Disk("/var"), unix.MNT_DETACH)) }()
	node.PowerOn(t)
}

func (s *site) testFullVar(t *testing.T, name string, node *nsnode.Node) {
	giveOwnVar(t, node)
	waitReady(t, node)
	node.Run(t, "sh", "-c", "fallocate -l 3G /var/filler; cat /dev/zero >/var/rest; true")
	waitCode(t, node, diagnosis.DiskFull, "/var is full")
	s.waitClusterStatus(t, name+": /var is full", true)

	node.Run(t, "rm", "/var/filler", "/var/rest")
	waitStatus(t, node, "the problem to go", func(s agentStatus) bool { return s.State == "Ready" && !s.Diagnosis.Found() })
	s.waitClusterStatus(t, "/var is full", false)
}

func largeConfigMap(name string) corev1.ConfigMap {
	return corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"size": "large"}},
		Data:       map[string]string{"text": strings.Repeat("x", 500<<10)},
	}
}

func (s *site) etcdSize(t *testing.T) int64 {
	info, err := os.Stat(s.controlPlane.Path("/var/lib/etcd/member/snap/db"))
	must(t, err)
	return info.Size()
}

func (s *site) testDefragmentation(t *testing.T) {
	need.Eventually(t, timeout, "a write", func() error { return s.api.Create(configMaps, largeConfigMap("busy")) })
	// The history of one object takes over half of the quota.
	for i := range 50 {
		must(t, s.api.Patch(configMaps+"/busy", fmt.Sprintf(`{"data":{"round":"%d"}}`, i)))
	}
	s.api.Expect(t, s.controlPlane.Shell, "journalctl --unit=imgbuild-firstboot", "defragmented")
	if size := s.etcdSize(t); size > etcdQuota/2 {
		t.Errorf("the database has %d bytes", size)
	}
}

func (s *site) testQuotaAlarm(t *testing.T) {
	// The agent clears the alarm for as long as it can reclaim space, so this goes on until live data fills etcd.
	var count int
	need.Eventually(t, timeout, "an alarm that lasts", func() error {
		for ; count < 2000; count++ {
			if s.api.Create(configMaps, largeConfigMap(fmt.Sprint("large-", count))) != nil {
				count++
				break
			}
		}
		if said := s.imgbuild(t, "cluster", "status"); !strings.Contains(said, "NOSPACE") {
			return errors.New(said)
		}
		return nil
	})

	s.api.Expect(t, s.controlPlane.Shell, kube.Kubectl+"delete configmaps -l size=large --wait=false", "")
	need.Eventually(t, timeout, "a write", func() error { return s.api.Create(configMaps, largeConfigMap("after")) })
	s.waitClusterStatus(t, "NOSPACE", false)
}
