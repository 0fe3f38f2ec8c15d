//go:build integration && e2e

package ha

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/internal/stack"
)

// Three control planes of the last release go to the default stack while a client writes. Nodes in namespaces
// cannot deploy a release, so the test swaps each OS, and ends each trial as the judge would.
func TestThreeControlPlanesTakeEachEtcdStep(t *testing.T) {
	from := stack.Line{Kubernetes: "1.34.3", Etcd: "3.5.16"}
	path := stack.Path(from.Kubernetes, from.Etcd)
	need.KubernetesMirror(t, path[0].Kubernetes, path[1].Kubernetes)
	released, work := need.Released(t), t.TempDir()
	s := newSite(t, endpoint, rows(three...))
	lock, snapshot := filepath.Join(work, "imgbuild.lock"), filepath.Join(work, "first.snapshot")
	need.Output(t, exec.Command(released, "build", "--role=controlplane", "--cluster", s.dir, "--lock", lock, "-o", work))
	first := nsnode.Open(t, filepath.Join(work, "controlplane.iso"))
	for _, name := range three {
		s.start(name, first)
	}
	s.waitMembers(t, three...)
	s.put(t, "oldest")
	need.Output(t, s.lan.Command(t.Context(), released, "cluster", "snapshot", "--cluster", s.dir, "-o", snapshot))

	var client writer
	var group sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer group.Wait()
	defer stop()
	group.Go(func() { client.write(ctx, s.api, "during") })
	for _, to := range path {
		s.chapter("to Kubernetes "+to.Kubernetes+" and etcd "+to.Etcd, func(t *testing.T) {
			need.Run(t, "lock", "--lock", lock, "--update", "kubernetes="+to.Kubernetes)
			image := nsnode.Build(s.owner, "controlplane", "--lock", lock)
			for _, name := range three {
				s.takeStep(t, name, image, from, to)
				client.waitForMore(t)
			}
		})
		from = to
	}
	stop()
	group.Wait()
	for _, name := range three {
		s.wantConfigMaps(t, name, append(client.acknowledged, "oldest"))
	}
	t.Logf("all %d acknowledged writes are on each member", client.count())

	s.chapter("the first snapshot is restored on the newest versions", func(t *testing.T) {
		s.run(t, "cluster", "restore", snapshot, "--yes")
		s.waitMembers(t, three...)
		s.wantConfigMaps(t, "cp1", []string{"oldest"})
		waitGone(t, s.api, configMaps+"/"+client.acknowledged[0])
	})
}

func (s *site) takeStep(t *testing.T, name string, image nsnode.Image, from, to stack.Line) {
	const record = "/var/lib/imgbuild/upgrade.json"
	node := s.nodes[name]
	node.WriteFile(t, record, fmt.Appendf(nil, `{"version": 1, "trial": {"from": {"kubernetes": %q, "etcd": "%s-0"}}}`, from.Kubernetes, from.Etcd))
	node.SwapOS(t, image)
	s.powerOn(name)
	s.waitRuns(t, name, from)
	s.api.Expect(t, node.Shell, "ctr --namespace=k8s.io images list --quiet", "etcd:"+to.Etcd)
	t.Log(node.Run(t, "imgbuild-firstboot", "preflight"))
	must(t, os.Remove(node.Path(record)))
	s.waitRuns(t, name, to)
}

// waitRuns waits until a control plane serves with those versions, beside the other two.
func (s *site) waitRuns(t *testing.T, name string, want stack.Line) {
	t.Helper()
	need.Eventually(t, timeout, name+" to run "+want.Kubernetes, func() error {
		var server struct{ GitVersion string }
		if err := s.apiAt(t, s.lan, addressOf(name)).Get("/version", &server); err != nil {
			return err
		}
		etcd, err := s.nodes[name].Shell("crictl exec $(crictl ps --quiet --name '^etcd$') etcd --version")
		if server.GitVersion != "v"+want.Kubernetes || !strings.Contains(etcd, "etcd Version: "+want.Etcd) {
			return fmt.Errorf("it runs %s and %s (%w)", server.GitVersion, etcd, err)
		}
		return nil
	})
	s.waitMembers(t, three...)
}

func (s *site) wantConfigMaps(t *testing.T, member string, names []string) {
	t.Helper()
	var list corev1.ConfigMapList
	need.Eventually(t, timeout, "the ConfigMaps", func() error { return s.apiAt(t, s.lan, addressOf(member)).Get(configMaps, &list) })
	stored := map[string]bool{}
	for _, item := range list.Items {
		stored[item.Name] = true
	}
	for _, name := range names {
		if !stored[name] {
			t.Errorf("%s has lost %s", member, name)
		}
	}
}
