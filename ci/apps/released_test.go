//go:build integration && e2e

package apps

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/api/clusterstate"
)

// usersOwn is what the cluster had before the add-ons came.
const usersOwn = `{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: example.com/own,
  metadata: {name: own, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}}
---
{apiVersion: v1, kind: Service, metadata: {name: served}, spec: {type: LoadBalancer, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: waiting}, spec: {type: LoadBalancer, ports: [{port: 81}]}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: closed}, spec: {podSelector: {}}}`

// Nodes in namespaces cannot deploy a release, so the test swaps each OS.
func TestTheAddOnsReachAReleasedCluster(t *testing.T) {
	s := &site{lan: testnet.New(t), dir: need.Cluster(t, endpoint)}
	s.lan.StartDHCP(t, testnet.DHCP{Router: true})
	released, work := need.Released(t), t.TempDir()
	lock := filepath.Join(work, "imgbuild.lock")
	start := func(role, name string) *nsnode.Node {
		need.Output(t, exec.Command(released, "build", "--role", role, "--name", name, "--cluster", s.dir, "--lock", lock, "-o", work))
		return nsnode.Start(t, s.lan, nsnode.Open(t, filepath.Join(work, role+".iso")), nsnode.Options{})
	}
	upgrade := func(node *nsnode.Node, role, name string) {
		image, before := nsnode.Build(t, role, "--lock", lock), s.api.WaitNode(t, name)
		node.SwapOS(t, image)
		node.PowerOn(t)
		s.api.WaitNode(t, name, kube.RebootedSince(before), kube.Ready, kube.Labelled(map[string]string{clusterstate.AddOnsLabel: "true"}))
	}
	s.put(t, "manifests/own.yaml", usersOwn)
	s.put(t, "manifests/former.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: former}}")
	s.controlPlane = start("controlplane", "cp")
	worker := start("worker", "w1")
	s.api = kube.Open(t, s.lan, s.dir)
	s.api.WaitNode(t, "w1", kube.Ready)
	s.expectKubectl(t, "get configmap former", "former")
	s.expectKubectl(t, `patch service served --subresource=status -p '{"status":{"loadBalancer":{"ingress":[{"ip":"192.0.2.1"}]}}}'`, "patched")
	must(t, os.Remove(filepath.Join(s.dir, "manifests/former.yaml")))
	need.Output(t, s.lan.Command(t.Context(), released, "cluster", "apply", "--cluster", s.dir))

	upgrade(s.controlPlane, "controlplane", "cp")
	s.expectKubectl(t, "get apiservice v1beta1.metrics.k8s.io", "True")
	s.expectKubectl(t, "-n kube-system rollout status --timeout=5s daemonset/imgbuild-routes", "successfully")
	s.api.RunPod(t, "w1") // It still has the released OS.

	upgrade(worker, "worker", "w1")
	probes := s.api.StartProbes(t, s.controlPlane.Shell, "cp", "w1")
	connect := func() error {
		_, err := probes[0].Shell("timeout 3 bash -c 'exec 3<>/dev/tcp/" + probes[1].IP + "/8080'")
		return err
	}
	if connect() == nil {
		t.Error("the policy is not enforced")
	}
	s.run(t, true, "cluster apply", "Encrypting the Secrets")
	s.run(t, true, "cluster apply", "Nothing to change")
	s.expectKubectl(t, "get storageclasses --no-headers | cut -d ' ' -f 1,2 | xargs", "imgbuild-local own (default)")
	s.expectKubectl(t, "get services served waiting -o jsonpath='[{.items[*].status.loadBalancer.ingress[*].ip}]'", "[192.0.2.1]")
	must(t, s.api.Get("/api/v1/namespaces/default/configmaps/former", &struct{}{}))

	s.put(t, "manifests/own.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: other}}")
	s.run(t, true, "cluster apply --yes", "NetworkPolicy closed")
	need.Eventually(t, timeout, "the pod to be open without the policy", connect)
}
