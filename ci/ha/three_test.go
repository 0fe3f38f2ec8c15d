//go:build integration

package ha

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/kube/kubeclient"
)

type story struct {
	*site
	workerImage nsnode.Image
}

func newStory(t *testing.T) story {
	s := story{site: newSite(t, endpoint, rows(three...)+"w1,worker,SN-w1,\nw2,worker,SN-w2,\nw3,worker,SN-w3,\n")}
	s.image = nsnode.Build(t, "controlplane", "--cluster", s.dir)
	s.workerImage = nsnode.Build(t, "worker", "--cluster", s.dir)
	return s
}

func TestThreeControlPlanes(t *testing.T) {
	s := newStory(t)
	s.chapter("started in reverse order they form one cluster", s.testReverseOrder)
	s.chapter("a snapshot has no plain Secret", s.testSecretsAreEncrypted)
	s.chapter("a worker joins with the endpoint's holder dead", s.testHolderKilled)
	s.chapter("a preflight tries flags and data, and disturbs nothing", s.testPreflight)
	s.chapter("a partition loses no write", s.testPartition)
	s.chapter("the first one wiped and cut off founds nothing", s.testFirstWiped)
}

func (s story) testReverseOrder(t *testing.T) {
	s.start("w1", s.workerImage)
	s.start("w2", s.workerImage)
	s.start("cp3", s.image)
	s.waitSays(t, "cp3", "waits for cp1, cp2 to answer")
	s.start("cp2", s.image)
	for _, name := range []string{"cp3", "cp2"} {
		s.waitSays(t, name, "waits for cp1 to answer")
		s.wantNoEtcd(t, name)
	}
	s.start("cp1", s.image)

	s.waitMembers(t, three...)
	s.waitHolder(t, "")
	for _, name := range three {
		node := s.api.WaitNode(t, name, kube.Ready, kube.Labelled(map[string]string{"node-role.kubernetes.io/control-plane": ""}))
		if got := kubeclient.InternalIP(node); got != addressOf(name) {
			t.Errorf("%s has the address %s", name, got)
		}
	}
	s.api.WaitNode(t, "w1", kube.Ready)
	s.api.WaitNode(t, "w2", kube.Ready)
}

func (s *site) wantNoEtcd(t *testing.T, name string) {
	t.Helper()
	if s.count(name, "/var/lib/etcd/*")+s.count(name, "/etc/kubernetes/manifests/*") > 0 || s.has(t, name, endpoint) {
		t.Fatalf("%s has etcd data, static pods or the endpoint", name)
	}
}

func (s story) testHolderKilled(t *testing.T) {
	holder := s.waitHolder(t, "")
	s.powerCut(holder)
	s.start("w3", s.workerImage)
	next := s.waitHolder(t, holder)
	s.api.WaitNode(t, "w3", kube.Ready)
	s.wantNoRebootWithout(t, next, holder)

	// It has shown what it was for, and the cores are few.
	s.powerCut("w3")
	s.powerOn(holder)
	s.waitMembers(t, three...)
}

// writer creates ConfigMaps, and remembers those that were acknowledged.
type writer struct {
	mutex        sync.Mutex
	acknowledged []string
}

func (w *writer) write(ctx context.Context, api *kube.Client, prefix string) {
	for i := 0; ctx.Err() == nil; i++ {
		name := fmt.Sprintf("%s-%d", prefix, i)
		if api.Create(configMaps, configMap(name)) == nil {
			w.mutex.Lock()
			w.acknowledged = append(w.acknowledged, name)
			w.mutex.Unlock()
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func (w *writer) count() int {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return len(w.acknowledged)
}

func (w *writer) waitForMore(t *testing.T) {
	t.Helper()
	want := w.count() + 10
	need.Eventually(t, timeout, "writes to succeed", func() error {
		if got := w.count(); got < want {
			return fmt.Errorf("%d of %d were acknowledged", got, want)
		}
		return nil
	})
}

// testPartition cuts off the endpoint's holder, with a writer on each side.
func (s story) testPartition(t *testing.T) {
	holder := s.waitHolder(t, "")
	var outside, inside writer
	var group sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer group.Wait()
	defer stop()
	onHolder := s.apiAt(t, &testnet.Net{Namespace: s.nodes[holder].Network()}, addressOf(holder))
	group.Go(func() { outside.write(ctx, s.api, "outside") })
	group.Go(func() { inside.write(ctx, onHolder, "inside") })
	outside.waitForMore(t)
	inside.waitForMore(t)

	s.nodes[holder].SetCutOff(t, true)
	s.waitHolder(t, holder) // So the smaller side has let go, too.
	alone := inside.count()
	outside.waitForMore(t)
	if inside.count() != alone {
		t.Errorf("%s has acknowledged writes without a quorum", holder)
	}

	s.nodes[holder].SetCutOff(t, false)
	inside.waitForMore(t)
	outside.waitForMore(t)
	stop()
	group.Wait()
	s.waitMembers(t, three...)

	acknowledged := slices.Concat(outside.acknowledged, inside.acknowledged)
	for _, name := range three {
		var list corev1.ConfigMapList // Each API server reads from the etcd on its own machine.
		must(t, s.apiAt(t, s.lan, addressOf(name)).Get(configMaps, &list))
		for _, written := range acknowledged {
			if !slices.ContainsFunc(list.Items, func(c corev1.ConfigMap) bool { return c.Name == written }) {
				t.Errorf("%s lacks %s", name, written)
			}
		}
	}
	t.Logf("all three have the %d acknowledged writes", len(acknowledged))
}

func (s story) testFirstWiped(t *testing.T) {
	before := s.clusterUID(t, s.api)
	s.nodes["cp1"].SetCutOff(t, true)
	s.reimage("cp1", s.image)
	s.waitSays(t, "cp1", "waits for cp2, cp3 to answer")
	s.wantNoEtcd(t, "cp1")

	s.nodes["cp1"].SetCutOff(t, false)
	s.waitMembers(t, three...)
	if after := s.clusterUID(t, s.apiAt(t, s.lan, addressOf("cp1"))); after != before {
		t.Error("cp1 serves another cluster")
	}
}
