//go:build integration && e2e

package apps

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	appsv1 "k8s.io/api/apps/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/qemu"
	"imgbuild/ci/internal/shop"
	"imgbuild/ci/internal/testnet"
)

// scaledByMemory has a target that any pod exceeds.
const scaledByMemory = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: scaled}, spec: {selector: {matchLabels: {app: scaled}},
  template: {metadata: {labels: {app: scaled}}, spec: {terminationGracePeriodSeconds: 1, containers: [{name: c, image: 'busybox:1.37', command: [httpd, -f]}]}}}}
---
{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: scaled}, spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: scaled},
  maxReplicas: 2, metrics: [{type: Resource, resource: {name: memory, target: {type: AverageValue, averageValue: 1Ki}}}]}}`

func TestTheExampleOnOneBoxThroughAnUpgrade(t *testing.T) {
	s := &site{lan: testnet.New(t), dir: need.Cluster(t, endpoint, "--schedulable")}
	s.lan.StartDHCP(t, testnet.DHCP{Router: true})
	// A build on the LAN cannot download, so this one fills the cache.
	need.Build(t, "controlplane", "ostree")
	registry := shop.StartRegistry(t, s.lan)
	shop.CopyTo(t, s.dir)
	registry.AddTo(t, s.dir)
	s.put(t, "manifests/scaled.yaml", scaledByMemory)
	first, second, blueprint := t.TempDir(), t.TempDir(), filepath.Join(t.TempDir(), "next.toml")
	must(t, os.WriteFile(blueprint, []byte("version = '2.0.0'"), 0o644))
	s.run(t, true, "build --role=controlplane --format=qcow2,ostree --name=box -o "+first)
	s.run(t, true, "build --role=controlplane --format=ostree --blueprint "+blueprint+" -o "+second)
	s.run(t, true, "release create "+first+"/controlplane.ostree")
	s.run(t, true, "release create "+second+"/controlplane.ostree")
	registry.Stop()

	qemu.Start(t, s.lan, qemu.Machine{Disk: first + "/controlplane.qcow2", MemoryMiB: 3072}).WaitReady(t)
	before := shop.Order(t, s.lan, endpoint, qemu.Timeout)
	s.api = kube.Open(t, s.lan, s.dir)
	s.api.Timeout = qemu.Timeout
	// Only a VM can measure a pod.
	need.Eventually(t, qemu.Timeout, "the node's metrics", func() error { return s.api.Get("/apis/metrics.k8s.io/v1beta1/nodes/box", &struct{}{}) })
	need.Eventually(t, qemu.Timeout, "the autoscaler to add a pod", func() error {
		var scaled appsv1.Deployment
		if err := s.api.Get("/apis/apps/v1/namespaces/default/deployments/scaled", &scaled); err != nil || scaled.Status.Replicas != 2 {
			return fmt.Errorf("there are %d (%w)", scaled.Status.Replicas, err)
		}
		return nil
	})

	url := s.lan.Serve(t, http.FileServer(http.Dir(filepath.Join(s.dir, "releases"))))
	s.run(t, true, "upgrade apply --yes --ready-timeout=25m --timeout=45m --url "+url)
	s.api.WaitNode(t, "box", kube.Ready, kube.Labelled(map[string]string{"imgbuild/version": "2.0.0"}))
	if after := shop.Order(t, s.lan, endpoint, qemu.Timeout); after <= before {
		t.Errorf("order %d follows order %d", after, before)
	}
}
