//go:build integration

package cluster

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/pkg/nodeconfig"
)

// workerBlueprint changes only site data, so its root tree is the cached one.
const workerBlueprint = `
[node]
taints = ["example.com/pool=batch:NoSchedule"]

[node.labels]
"example.com/zone" = "cellar"
`

var tokenPattern = regexp.MustCompile(`\b([a-z0-9]{6})\.([a-z0-9]{16})\b`)

// startWorker boots a worker that is pinned to the cluster. It has no fleet key, so that the
// test's credential is its only way in.
func (s *site) startWorker(t *testing.T, flags ...string) *nsnode.Node {
	t.Helper()
	return nsnode.Start(t, s.lan, s.workerImage.Personalize(t, append(flags, "--cluster", need.Checkout(t, s.dir))...), nsnode.Options{})
}

func (s *site) testJoinByFile(t *testing.T) {
	credential := []byte(need.Output(t, s.lan.Command(t.Context(), need.Imgbuild(t), "cluster", "token", "--cluster", s.dir)))
	worker := s.startWorker(t, "--name", "by-file", "--label", "example.com/rack=r1", "--butane", butaneFor(t, credential))

	node := s.api.WaitNode(t, "by-file", kube.Ready, kube.Labelled(map[string]string{
		"example.com/zone":               "cellar",
		"example.com/rack":               "r1",
		"node-role.kubernetes.io/worker": "",
		"imgbuild/role":                  "worker",
		"hardware.imgbuild/vendor":       nsnode.Vendor,
		"hardware.imgbuild/model":        nsnode.Model,
	}))
	taint := corev1.Taint{Key: "example.com/pool", Value: "batch", Effect: corev1.TaintEffectNoSchedule}
	if !slices.Contains(node.Spec.Taints, taint) {
		t.Errorf("the taints are %v, without %v", node.Spec.Taints, taint)
	}
	pod := s.api.RunPod(t, "by-file")
	if !netip.MustParsePrefix(node.Spec.PodCIDR).Contains(netip.MustParseAddr(pod.Status.PodIP)) {
		t.Errorf("the pod has %s, outside its node's %s", pod.Status.PodIP, node.Spec.PodCIDR)
	}

	waitStatus(t, worker, "Ready", "by-file")
	wantAbsent(t, worker, nodeconfig.BootstrapKubeconfigPath, "/etc/kubernetes/bootstrap-kubelet.conf", "/etc/kubernetes/pki/ca.key")
	secret := string(tokenPattern.FindSubmatch(credential)[2])
	if strings.Contains(worker.Run(t, "journalctl"), secret) {
		t.Error("the journal holds the token")
	}
	if found, _ := worker.Command(t.Context(), "grep", "-rlsF", "-e", secret, "/etc", "/var/lib/kubelet",
		"/var/lib/imgbuild", "/run/imgbuild").Output(); len(found) > 0 {
		t.Errorf("the token is still in:\n%s", found)
	}
}

// testJoinByURL boots a generic image, which learns all from the kernel command line.
func (s *site) testJoinByURL(t *testing.T) {
	url, ca := s.lan.ServeTLS(t, serving(s.api.Token(t)))
	trust := butaneFile(t, "/etc/ssl/certs/site.pem", 0o644, string(ca))
	worker := nsnode.Start(t, s.lan, s.workerImage.Personalize(t, "--butane", trust),
		nsnode.Options{KernelArguments: "imgbuild.join-url=" + url + "/join"})

	name := waitStatus(t, worker, "Ready", endpoint).Name
	if !strings.HasPrefix(name, "worker-") {
		t.Errorf("the node chose the name %q", name)
	}
	s.api.WaitNode(t, name, kube.Ready)
}

// testJoinByCommand has a second interface with the default route, as under Vagrant.
func (s *site) testJoinByCommand(t *testing.T) {
	command := s.controlPlane.Run(t, "kubeadm", "token", "create", "--print-join-command")
	worker := nsnode.Start(t, s.lan, s.workerImage.Personalize(t, "--name", "by-command"), nsnode.Options{})
	waitStatus(t, worker, "Waiting", "no credential")
	worker.Run(t, "sh", "-ec", `ip link add nat up type veth peer name nat-peer; ip link set nat-peer up
		ip address add 10.0.2.15/24 dev nat; ip route add default via 10.0.2.2`)
	worker.WriteFile(t, nodeconfig.BootstrapKubeconfigPath, []byte(command))
	if address := kubeclient.InternalIP(s.api.WaitNode(t, "by-command", kube.Ready)); address == "10.0.2.15" {
		t.Errorf("it advertises %s, which its API server cannot reach", address)
	}
}

// testForeignCA offers a working credential to a worker that is pinned to another cluster.
func (s *site) testForeignCA(t *testing.T) {
	url := s.lan.Serve(t, serving(s.api.Token(t, "--print-join-command")))
	image := s.workerImage.Personalize(t, "--name", "foreign", "--cluster", need.Cluster(t, endpoint), "--join-url", url)
	worker := nsnode.Start(t, s.lan, image, nsnode.Options{})
	waitStatus(t, worker, "Waiting", "it is for another cluster")
	worker.WriteFile(t, nodeconfig.BootstrapKubeconfigPath, s.api.Token(t))
	waitStatus(t, worker, "Waiting", `bootstrap.kubeconfig": "it is for another cluster`)

	wantAbsent(t, worker, kubeletKubeconfig, "/etc/kubernetes/bootstrap-kubelet.conf")
	if err := s.api.Get("/api/v1/nodes/foreign", &corev1.Node{}); !errors.Is(err, kube.ErrNotFound) {
		t.Errorf("the Node should not exist (%v)", err)
	}
}

func (s *site) testBadTokenThenGood(t *testing.T) {
	revoked := s.api.Token(t)
	must(t, s.api.Delete("/api/v1/namespaces/kube-system/secrets/bootstrap-token-"+string(tokenPattern.FindSubmatch(revoked)[1])))
	var served atomic.Value
	served.Store(revoked)
	url := s.lan.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(served.Load().([]byte)) }))

	worker := s.startWorker(t, "--name", "second-token", "--join-url", url)
	waitStatus(t, worker, "Waiting", "rejects the credential")
	served.Store(s.api.Token(t))
	s.api.WaitNode(t, "second-token", kube.Ready)
}

// testPowerCutInJoin leaves the worst state: a kubeconfig, and a certificate that is empty.
func (s *site) testPowerCutInJoin(t *testing.T) {
	worker := s.startWorker(t, "--name", "cut", "--join-url", s.lan.Serve(t, serving(s.api.Token(t))))
	waitFile(t, worker, kubeletKubeconfig)
	worker.PowerCut(t)
	link := worker.Disk(kubeletCertificate)
	must(t, os.RemoveAll(link))
	must(t, os.MkdirAll(filepath.Dir(link), 0o755)) // The kubelet may not have come that far.
	must(t, os.WriteFile(worker.Disk("/var/lib/kubelet/pki/kubelet-client-cut.pem"), nil, 0o600))
	must(t, os.Symlink("kubelet-client-cut.pem", link))

	worker.PowerOn(t)
	waitStatus(t, worker, "Ready", "cut")
	s.api.WaitNode(t, "cut", kube.Ready)
}

func (s *site) testLabelsStayInStep(t *testing.T) {
	worker := s.startWorker(t, "--name", "relabelled", "--butane", butaneFor(t, s.api.Token(t)),
		"--label", "example.com/changed=old", "--label", "example.com/dropped=yes")
	waitStatus(t, worker, "Ready", "relabelled")
	before := s.api.WaitNode(t, "relabelled", kube.Labelled(map[string]string{"example.com/dropped": "yes"}))
	worker.PowerCut(t)

	must(t, s.api.Patch("/api/v1/nodes/relabelled", `{"metadata": {"labels": {"example.com/admins": "mine", "example.com/zone": null}}}`))
	text, err := os.ReadFile(worker.Disk(nodeconfig.ConfigPath))
	must(t, err)
	config, err := nodeconfig.ParseConfig(text)
	must(t, err)
	config.Labels["example.com/changed"] = "new"
	delete(config.Labels, "example.com/dropped")
	text, err = json.Marshal(config)
	must(t, err)
	must(t, os.WriteFile(worker.Disk(nodeconfig.ConfigPath), text, 0o600))

	worker.PowerOn(t)
	after := s.api.WaitNode(t, "relabelled", kube.RebootedSince(before), kube.Ready, kube.Labelled(map[string]string{
		"example.com/changed": "new", "example.com/zone": "cellar", "example.com/admins": "mine",
	}))
	if _, ok := after.Labels["example.com/dropped"]; ok || after.UID != before.UID {
		t.Errorf("the Node was %s and is %s, with the labels %v", before.UID, after.UID, after.Labels)
	}
}

func (s *site) testWorkerClone(t *testing.T) {
	original := s.startWorker(t, "--name", "original", "--butane", butaneFor(t, s.api.Token(t)))
	waitStatus(t, original, "Ready", "original")
	before := s.api.WaitNode(t, "original", kube.Ready)
	machineID := original.ReadFile(t, "/etc/machine-id")
	original.PowerCut(t)

	clone := original.Clone(t)
	clone.PowerOn(t)
	clone.AwaitReboot(t)
	waitStatus(t, clone, "Waiting", "copied disk")
	waitStatus(t, clone, "Waiting", "imgbuild nodes approve")
	if bytes.Equal(clone.ReadFile(t, "/etc/machine-id"), machineID) {
		t.Error("the clone has the original's machine ID")
	}
	clone.WriteFile(t, nodeconfig.BootstrapKubeconfigPath, s.api.Token(t))
	if name := waitStatus(t, clone, "Ready", endpoint).Name; name == "original" {
		t.Error("the clone has the original's name")
	}
	if after := s.api.WaitNode(t, "original"); after.Status.NodeInfo.BootID != before.Status.NodeInfo.BootID {
		t.Error("the clone has reported as the original")
	}
}
