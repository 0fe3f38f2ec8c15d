//go:build integration && e2e

package baddays

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/pkg/nodeconfig"
)

const pki = "/etc/kubernetes/pki/"

func TestNodesHeal(t *testing.T) {
	s := newSite(t)
	runTogether(t, map[string]func(*testing.T){
		"a worker":                  s.testWorker,
		"missing images":            s.testMissingImages,
		"a full disk":               s.testDiskPressure,
		"behind a proxy":            s.testProxy,
		"a control plane's address": s.testControlPlaneAddress,
	})
	t.Run("a control plane renews in time", s.testRenewal)
	t.Run("a cluster was off for over a year", s.testAllExpired)
}

func (s *site) ca() string { return filepath.Join(s.dir, "secrets/ca") }

// waitRenewed waits for a certificate that has most of a year to go.
func waitRenewed(t *testing.T, node *nsnode.Node, path string) {
	t.Helper()
	need.Eventually(t, timeout, "a new "+path, func() error {
		text, _ := node.Shell("cat " + path)
		chain, err := cert.ParseCertsPEM([]byte(text))
		if err == nil && time.Until(chain[0].NotAfter) < 300*24*time.Hour {
			err = fmt.Errorf("it ends on %s", chain[0].NotAfter)
		}
		return err
	})
}

// moveTo has the same effect as a new lease.
func moveTo(t *testing.T, node *nsnode.Node, address string) {
	node.WriteFile(t, "/etc/systemd/network/10-moved.network", []byte("[Match]\nName=eth0\n[Network]\nMulticastDNS=resolve\nAddress="+address+"/24\n"))
	node.Run(t, "networkctl", "reload")
}

func hasAddress(address string) kube.Check {
	return func(node corev1.Node) error {
		if len(node.Status.Addresses) == 0 || node.Status.Addresses[0].Address != address {
			return fmt.Errorf("it has %v", node.Status.Addresses)
		}
		return nil
	}
}

func (s *site) testWorker(t *testing.T) {
	node := s.join(t, "box")
	fed := func() string {
		return node.Run(t, "systemctl", "show", "--property=WatchdogTimestampMonotonic,NRestarts", "imgbuild-firstboot")
	}
	before := fed()

	must(t, s.api.Delete("/api/v1/nodes/box"))
	s.api.WaitNode(t, "box", kube.Ready)

	node.Run(t, "sh", "-c", "head -c 500 /dev/zero >"+kubeletCertificate)
	waitRenewed(t, node, kubeletCertificate)
	waitReady(t, node)

	moveTo(t, node, "192.168.77.31")
	s.api.WaitNode(t, "box", hasAddress("192.168.77.31"), kube.Ready)
	s.api.Expect(t, s.controlPlane.Shell, kube.Kubectl+"get --raw /api/v1/nodes/box/proxy/healthz", "ok") // It needs a certificate for that address.

	need.Eventually(t, timeout, "the watchdog to be fed", func() error {
		if now := fed(); now == before || !strings.Contains(now, "NRestarts=0") {
			return errors.New(now)
		}
		return nil
	})

	t.Log(node.Run(t, "imgbuild-firstboot", "reset"))
	node.AwaitReboot(t)
	waitStatus(t, node, "it to wait", func(s agentStatus) bool { return s.Diagnosis.Code == "no-credential" })
	node.WriteFile(t, nodeconfig.BootstrapKubeconfigPath, s.api.Token(t))
	if name := waitReady(t, node); name != "box" {
		t.Errorf("it has come back as %s", name)
	}
}

func (s *site) testMissingImages(t *testing.T) {
	node := s.join(t, "bare")
	const images = "ctr --namespace=k8s.io images "
	node.Run(t, "sh", "-c", images+"remove --sync $("+images+"list --quiet)")
	s.api.RunPod(t, "bare")
	s.api.Expect(t, node.Shell, "journalctl --unit=imgbuild-firstboot", "is missing, and is imported again")
}

// The node shares the host's disk, so its kubelet is told that any disk is too full.
func (s *site) testDiskPressure(t *testing.T) {
	node := s.join(t, "full")
	const images = "ctr --namespace=k8s.io images list --quiet"
	// No pod here uses the last one, so its pin alone keeps it.
	for _, name := range []string{"pause", "kube-proxy", "routes", "coredns"} {
		s.api.Expect(t, node.Shell, "ctr --namespace=k8s.io images list name~="+name, "imgbuild/imported=")
	}
	// Otherwise the agent would bring back what the kubelet took.
	node.Run(t, "systemctl", "stop", "imgbuild-firstboot")
	before := node.Run(t, "sh", "-c", images)
	node.WriteFile(t, "/etc/default/kubelet",
		[]byte("KUBELET_EXTRA_ARGS=--eviction-hard=imagefs.available<99.99%,nodefs.available<99.99% --minimum-image-ttl-duration=1ms\n"))
	node.Run(t, "systemctl", "restart", "kubelet")
	s.api.Expect(t, node.Shell, "[ $(journalctl --unit=kubelet | grep -c 'Attempting to delete unused images') -ge 3 ] && echo thrice", "thrice")
	if after := node.Run(t, "sh", "-c", images); after != before {
		t.Errorf("it had\n%s\nand has\n%s", before, after)
	}
}

func (s *site) testProxy(t *testing.T) {
	var asked atomic.Value
	asked.Store("")
	proxy := s.lan.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked.Store(fmt.Sprintln(asked.Load(), r.Host))
		w.WriteHeader(http.StatusBadGateway)
	}))
	blueprint := writeTemp(t, "proxy.toml", fmt.Sprintf("proxy.url = %q\njoin.url = 'https://join.example/token'", proxy))
	node := nsnode.Start(t, s.lan, nsnode.Build(t, "worker", "--blueprint", blueprint, "--name", "proxied"), nsnode.Options{})
	seen := func(string) (string, error) { return asked.Load().(string), nil }
	s.api.Expect(t, seen, "the agent", "join.example:443")
	node.WriteFile(t, nodeconfig.BootstrapKubeconfigPath, s.api.Token(t))
	waitReady(t, node)
	s.api.Expect(t, s.controlPlane.Shell, kube.Kubectl+`run pulled --image=registry.example/app --overrides='{"spec":{"nodeName":"proxied"}}'`, "created")
	s.api.Expect(t, seen, "containerd", "registry.example:443")
	if strings.Contains(asked.Load().(string), endpoint) {
		t.Errorf("the proxy has seen the cluster's traffic: %s", asked.Load())
	}
}

// Only a cluster that is found by name can have a control plane on DHCP.
func (s *site) testControlPlaneAddress(t *testing.T) {
	lan, dir := newLAN(t), need.Cluster(t, "shop.local")
	node := nsnode.Start(t, lan, s.controlPlaneImage.Personalize(t, "--cluster", dir), nsnode.Options{})
	worker := nsnode.Start(t, lan, s.worker.Personalize(t, "--cluster", dir, "--name", "follower"), nsnode.Options{})
	waitReady(t, worker)
	s.api.Expect(t, node.Shell, kube.Kubectl+"create configmap kept", "created")
	moveTo(t, node, "192.168.77.32")
	s.api.Expect(t, node.Shell, "cat /etc/kubernetes/manifests/etcd.yaml", "192.168.77.32")
	s.api.Expect(t, node.Shell, kube.Kubectl+"--request-timeout=5s get configmap kept", "kept")
	s.api.Expect(t, node.Shell, kube.Kubectl+"get node cp -o wide", "192.168.77.32")
	s.api.Expect(t, node.Shell, kube.Kubectl+"label node follower imgbuild/role-", "unlabeled")
	s.api.Expect(t, node.Shell, kube.Kubectl+"get node follower --show-labels", "imgbuild/role=worker") // Its agent has found the new address.
}

func (s *site) testRenewal(t *testing.T) {
	redate(t, s.controlPlane, pki+"apiserver.crt", s.ca(), time.Now().AddDate(0, 0, 30))
	waitRenewed(t, s.controlPlane, pki+"apiserver.crt")
	s.api.Expect(t, s.controlPlane.Shell, kube.Kubectl+"--request-timeout=5s get --raw /readyz", "ok")
}

func redateKubeconfig(t *testing.T, node *nsnode.Node, path, ca string, end time.Time) {
	t.Helper()
	config, err := clientcmd.Load(node.ReadFile(t, path))
	must(t, err)
	for _, user := range config.AuthInfos {
		user.ClientCertificateData = redated(t, user.ClientCertificateData, ca, end)
	}
	text, err := clientcmd.Write(*config)
	must(t, err)
	node.WriteFile(t, path, text)
}

func (s *site) testAllExpired(t *testing.T) {
	worker, ended := s.join(t, "sleeper"), time.Now().AddDate(0, -1, 0)
	before := map[string]corev1.Node{"cp": s.api.WaitNode(t, "cp"), "sleeper": s.api.WaitNode(t, "sleeper")}
	authority := s.controlPlane.ReadFile(t, pki+"ca.crt")
	for _, node := range []*nsnode.Node{s.controlPlane, worker} {
		node.Run(t, "systemctl", "stop", "imgbuild-firstboot", "kubelet")
		redate(t, node, kubeletCertificate, s.ca(), ended)
	}
	leaves := map[string]string{
		"apiserver": "ca", "apiserver-kubelet-client": "ca", "apiserver-etcd-client": "etcd/ca", "front-proxy-client": "front-proxy-ca",
		"etcd/server": "etcd/ca", "etcd/peer": "etcd/ca", "etcd/healthcheck-client": "etcd/ca",
	}
	for _, name := range []string{"admin", "super-admin", "controller-manager", "scheduler"} {
		redateKubeconfig(t, s.controlPlane, "/etc/kubernetes/"+name+".conf", s.ca(), ended)
	}
	for leaf, ca := range leaves {
		redate(t, s.controlPlane, pki+leaf+".crt", s.controlPlane.Path(pki+ca), ended)
	}
	for _, node := range []*nsnode.Node{s.controlPlane, worker} {
		node.PowerCut(t)
		node.PowerOn(t)
	}
	for name, node := range before {
		s.api.WaitNode(t, name, kube.RebootedSince(node), kube.Ready)
	}
	waitRenewed(t, worker, kubeletCertificate)
	for leaf := range leaves {
		waitRenewed(t, s.controlPlane, pki+leaf+".crt")
	}
	s.api.RunPod(t, "sleeper") // That takes the scheduler.
	s.api.Expect(t, s.controlPlane.Shell, kube.Kubectl+"get nodes", "sleeper")
	s.waitClusterStatus(t, "the certificate expire", false)
	if !bytes.Equal(s.controlPlane.ReadFile(t, pki+"ca.crt"), authority) {
		t.Error("the CA has changed")
	}
}
