//go:build integration && e2e

package apps

import (
	"context"
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/shop"
	"imgbuild/internal/api/attachment"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/sys/fileio"
)

func TestAddOns(t *testing.T) {
	s := newSite(t)
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"pods are pulled with a password and a private CA", s.testRegistry},
		{"the example answers on the nodes' addresses", s.testNodeAddresses},
		{"its policy holds, and costs little memory", s.testPolicy},
		{"metrics-server asks the kubelets", s.testMetrics},
		{"another node takes an address over", s.testTakeover},
		{"manifests beyond one Secret", s.testLargeManifests},
		{"what is removed goes, but for data", s.testRemoval},
		{"each add-on steps aside", s.testSteppingAside},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
}

func (s *site) testRegistry(t *testing.T) {
	bystander := s.api.RunPod(t, "w1")
	shop.CopyTo(t, s.dir)
	shop.StartRegistry(t, s.lan).AddTo(t, s.dir)
	s.run(t, true, "cluster apply", "credentials of registry "+shop.RegistryHost, "chart ingress: Deployment ingress/ingress")
	// Both workers get the images while the registry is there.
	for _, worker := range s.workers {
		worker.Run(t, "sh", "-c", "crictl pull busybox:1.37 && crictl pull traefik:v3.5 && crictl pull "+shop.RegistryHost+"/library/busybox:1.37")
	}
	s.expectKubectl(t, "-n shop rollout status --timeout=5s deployment/web statefulset/orders", "complete")
	s.expectKubectl(t, "get pod "+bystander.Name+" -o jsonpath='{.status.phase} {.status.containerStatuses[0].restartCount}'", "Running 0")
	if said, err := s.workers["w1"].Shell("journalctl | grep -F horse"); err == nil {
		t.Errorf("the password is in the journal: %s", said)
	}
}

func (s *site) testNodeAddresses(t *testing.T) {
	for _, node := range s.api.Nodes(t) {
		shop.Order(t, s.lan, kubeclient.InternalIP(node), timeout)
	}
	s.run(t, true, "cluster status")
}

func (s *site) testPolicy(t *testing.T) {
	probes := s.api.StartProbes(t, s.controlPlane.Shell, "w1", "w2")
	connect := func(from kube.Probe, service string) error {
		_, err := from.Shell("timeout 3 bash -c 'exec 3<>/dev/tcp/" + service + ".shop/8080'")
		return err
	}
	for _, probe := range probes {
		need.Eventually(t, timeout, "a pod without a policy to answer", func() error { return connect(probe, "web") })
		if connect(probe, "orders") == nil {
			t.Errorf("%s reaches the orders", probe.Name)
		}
	}
	for name, worker := range s.workers {
		var peakKiB int
		_, err := fmt.Sscanf(worker.Run(t, "sh", "-c", "grep VmHWM /proc/$(pgrep -x routes)/status"), "VmHWM: %d", &peakKiB)
		t.Logf("on %s, imgbuild-routes has used %d KiB", name, peakKiB)
		if err != nil || peakKiB<<10 > 40e6 {
			t.Errorf("the limit is 40 MB (%v)", err)
		}
	}
}

// Nodes in namespaces measure no memory, and so have no figures to show. The test on a VM has those.
func (s *site) testMetrics(t *testing.T) {
	s.expectKubectl(t, "get apiservice v1beta1.metrics.k8s.io", "True")
	s.expectKubectl(t, "get --raw /api/v1/nodes/w2/proxy/metrics | grep ^kubelet_http_requests_total", `path="metrics/resource"`)
}

func (s *site) holder(t *testing.T) (name string) {
	need.Eventually(t, timeout, "one holder", func() error {
		var holders []string
		for _, node := range s.api.Nodes(t) {
			if strings.Contains(node.Annotations[clusterstate.HeldAnnotation], serviceAddress) {
				holders, name = append(holders, node.Name), node.Name
			}
		}
		if len(holders) != 1 {
			return fmt.Errorf("they are %v", holders)
		}
		return nil
	})
	return name
}

// echoService has its pod on the control plane, so that the test times the address and not a pod's replacement.
const echoService = `{apiVersion: v1, kind: Service, metadata: {name: echo},
  spec: {type: LoadBalancer, loadBalancerIP: ` + serviceAddress + `, selector: {probe: %s}, ports: [{port: 7, targetPort: 8080}]}}`

func (s *site) testTakeover(t *testing.T) {
	probe := s.api.StartProbes(t, s.controlPlane.Shell, "cp")[0]
	shop.AddSettings(t, s.dir, "[services]\naddresses = ['"+serviceAddress+"-192.168.77.51']")
	s.put(t, "manifests/echo.yaml", fmt.Sprintf(echoService, probe.Name))
	s.run(t, false, "cluster apply", "may lose or change their addresses", "--yes")
	// The Service that names its address comes first.
	s.expectKubectl(t, "-n ingress patch service ingress -p '{\"spec\":{\"loadBalancerIP\":\"192.168.77.51\"}}'", "patched")
	s.run(t, true, "cluster apply --yes")
	shop.Order(t, s.lan, "192.168.77.51", timeout)

	connect := func() error {
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		conn, err := s.lan.DialContext(ctx, "tcp", serviceAddress+":7")
		if err != nil {
			return err
		}
		return conn.Close()
	}
	need.Eventually(t, timeout, "the Service", connect)
	first := s.holder(t)
	if first == "cp" {
		t.Fatal("a control plane holds the address, although there are workers")
	}
	before, began := s.api.WaitNode(t, first), time.Now()
	s.workers[first].PowerCut(t)
	need.Eventually(t, 15*time.Second, "the Service after its holder's death", connect)
	t.Logf("clients were served again after %.1f s", time.Since(began).Seconds())
	s.workers[first].PowerOn(t)
	s.api.WaitNode(t, first, kube.RebootedSince(before), kube.Ready)

	second := s.holder(t)
	if second != "cp" {
		s.workers[second].SetCutOff(t, true)
		need.Eventually(t, 15*time.Second, "the Service after a partition", connect)
		s.workers[second].SetCutOff(t, false)
	}
	need.Eventually(t, timeout, "one machine to have the address", func() error {
		have := 0
		for _, node := range []*nsnode.Node{s.controlPlane, s.workers["w1"], s.workers["w2"]} {
			have += strings.Count(node.Run(t, "ip", "address"), serviceAddress+"/")
		}
		if have != 1 {
			return fmt.Errorf("%d have it", have)
		}
		return connect()
	})
}

func (s *site) testLargeManifests(t *testing.T) {
	noise, random := make([]byte, 600<<10), rand.NewChaCha8([32]byte{})
	for round := range 2 {
		for i := range 5 {
			_, _ = random.Read(noise)
			s.put(t, fmt.Sprintf("manifests/large%d.yaml", i), fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: large%d, labels: {round: r%d}}, data: {a: %q}}",
				i, round, base64.StdEncoding.EncodeToString(noise)))
		}
		s.run(t, true, "cluster apply", "Applied")
		s.expectKubectl(t, fmt.Sprintf("get configmaps -o name -l round=r%d | wc -l", round), "5")
		s.expectKubectl(t, "-n imgbuild-system get secrets -o name | grep -c manifests", "4")
	}
	s.run(t, true, "cluster apply", "Nothing to change")
}

func (s *site) testRemoval(t *testing.T) {
	must(t, s.api.Create("/api/v1/namespaces/shop/configmaps", corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "by-hand"}}))
	s.put(t, "manifests/bare.yaml", "{apiVersion: v1, kind: ServiceAccount, metadata: {name: bare}}")
	s.run(t, true, "cluster apply")
	for _, name := range []string{"shop", "bare", "large0", "large1", "large2", "large3", "large4"} {
		must(t, os.Remove(filepath.Join(s.dir, "manifests", name+".yaml")))
	}
	// Nothing goes while its replacement may be what the cluster refuses.
	s.put(t, "manifests/refused.yaml", "{apiVersion: example.com/v1, kind: Unknown, metadata: {name: a}}")
	s.run(t, false, "cluster apply", "This deletes from the cluster", "Deployment shop/web", "--delete: namespace/shop", "--yes")
	s.run(t, false, "cluster apply --yes", "Deployment shop/web: it stays until")
	must(t, s.api.Get("/apis/apps/v1/namespaces/shop/deployments/web", &struct{}{}))
	must(t, os.Remove(filepath.Join(s.dir, "manifests/refused.yaml")))
	s.run(t, true, "cluster apply --yes")
	s.waitGone(t, "/api/v1/namespaces/default/serviceaccounts/bare")
	s.waitGone(t, "/apis/apps/v1/namespaces/shop/deployments/web")
	s.waitGone(t, "/api/v1/namespaces/shop/pods/orders-0")
	must(t, s.api.Get("/api/v1/namespaces/shop/configmaps/by-hand", &struct{}{}))

	var claim corev1.PersistentVolumeClaim
	const claimPath = "/api/v1/namespaces/shop/persistentvolumeclaims/data-orders-0"
	must(t, s.api.Get(claimPath, &claim))
	node := s.workers[claim.Annotations["volume.kubernetes.io/selected-node"]]
	node.ReadFile(t, clusterstate.VolumesDir+"/"+claim.Spec.VolumeName+"/orders")
	must(t, s.api.Delete(claimPath))
	s.waitGone(t, "/api/v1/persistentvolumes/"+claim.Spec.VolumeName)
	s.api.Expect(t, node.Shell, "echo left: $(ls "+clusterstate.VolumesDir+" | wc -l)", "left: 0")
}

func (s *site) testSteppingAside(t *testing.T) {
	s.put(t, "manifests/own.yaml", `{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: example.com/own,
  metadata: {name: own, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: closed}, spec: {podSelector: {}}}`)
	s.run(t, true, "cluster apply")
	s.expectKubectl(t, "get storageclasses | grep default | cut -d ' ' -f 1 | xargs echo default:", "default: own")
	s.api.Expect(t, s.workers["w1"].Shell, "nft list tables", attachment.Table)

	settings := strings.ReplaceAll(fileio.Text(s.dir, "cluster.toml"), "\naddresses =", "\n#")
	s.put(t, "cluster.toml", settings+"\n[addons]\nnetwork_policy = false\nvolumes = false\nload_balancer = false\nmetrics_server = false\n")
	s.run(t, true, "cluster apply --yes", "every pod is open")
	s.waitGone(t, "/apis/storage.k8s.io/v1/storageclasses/"+clusterstate.StorageClass)
	s.waitGone(t, "/apis/apiregistration.k8s.io/v1/apiservices/v1beta1.metrics.k8s.io")
	s.expectKubectl(t, "get service echo", "<pending>")
	for _, worker := range s.workers {
		s.api.Expect(t, worker.Shell, "echo left: $({ nft list tables; ip address; } | grep -c -e "+attachment.Table+" -e "+serviceAddress+")", "left: 0")
	}
	s.api.RunPod(t, "w2")
}
