//go:build integration && e2e

package upgrade

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/qemu"
	"imgbuild/ci/internal/testnet"
)

func runs(version string) kube.Check {
	return func(node corev1.Node) error {
		if got := node.Status.NodeInfo.KubeletVersion; !strings.HasPrefix(got, version) {
			return errors.New("its kubelet is " + got)
		}
		return nil
	}
}

// clusterWithLedger makes a cluster directory with a workload that keeps data on its worker's disk.
func clusterWithLedger(t *testing.T) string {
	dir := need.Cluster(t, endpoint)
	manifest, err := os.ReadFile("testdata/ledger.yaml")
	must(t, errors.Join(err, os.WriteFile(filepath.Join(dir, "manifests/ledger.yaml"), manifest, 0o644)))
	return dir
}

func earlierKubernetes(t *testing.T) string {
	return writeTemp(t, "old.toml", "[kubernetes]\nversion = \"1.33.4\"\n")
}

// A control plane VM goes from Kubernetes 1.33.4 to 1.34.3. Its worker is in namespaces, and stays behind:
// a second emulated guest on two cores would starve the API server.
func TestControlPlaneUpgradeKeepsItsData(t *testing.T) {
	lan, key, dir := testnet.New(t), qemu.NewKey(t), clusterWithLedger(t)
	lan.StartDHCP(t, testnet.DHCP{Router: true})
	old, next, earlier := t.TempDir(), t.TempDir(), earlierKubernetes(t)
	need.Run(t, "build", "--role=controlplane", "--format=qcow2,ostree", "-o", old, "--blueprint", earlier, "--cluster", dir, "--name", "cp", "--ssh-key", key.File)
	need.Run(t, "build", "--role=controlplane", "--format=ostree", "-o", next)
	for _, out := range []string{old, next} {
		t.Log("\n" + need.Run(t, "release", "create", out+"/controlplane.ostree", "--cluster", dir))
	}
	worker := nsnode.Build(t, "worker", "--blueprint", earlier, "--cluster", dir, "--name", boxName)

	vm := qemu.Start(t, lan, qemu.Machine{Disk: old + "/controlplane.qcow2", MemoryMiB: 3072})
	vm.WaitReady(t)
	nsnode.Start(t, lan, worker, nsnode.Options{})
	api := kube.Open(t, lan, dir)
	api.Timeout = qemu.Timeout
	api.WaitNode(t, "cp", kube.Ready, runs("v1.33.4"), settledOn(describe(t, old+"/controlplane.ostree").Commit))
	api.WaitNode(t, boxName, kube.Ready, runs("v1.33.4"))
	const secrets = "/api/v1/namespaces/default/secrets"
	need.Eventually(t, api.Timeout, "a Secret", func() error {
		return api.Create(secrets, corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "till"}, StringData: map[string]string{"pin": "4711"}})
	})
	pod := ledgerPod(t, api, "")
	t.Logf("the workload runs after %v", vm.Uptime())

	url := lan.Serve(t, http.FileServer(http.Dir(filepath.Join(dir, "releases"))))
	// An emulated machine is several times slower than any real one.
	apply := lan.Command(t.Context(), need.Imgbuild(t), "upgrade", "apply", "--cluster", dir, "--url", url, "--yes", "--role=controlplane", "--ready-timeout=25m")
	apply.Stdout, apply.Stderr = t.Output(), t.Output()
	must(t, apply.Run())
	t.Logf("the rollout is done after %v", vm.Uptime())

	api.WaitNode(t, "cp", kube.Ready, runs("v1.34.3"), settledOn(describe(t, next+"/controlplane.ostree").Commit))
	api.WaitNode(t, boxName, kube.Ready, runs("v1.33.4"))
	var server struct{ GitVersion string }
	var secret corev1.Secret
	need.Eventually(t, api.Timeout, "the API", func() error { return errors.Join(api.Get("/version", &server), api.Get(secrets+"/till", &secret)) })
	if !strings.HasPrefix(server.GitVersion, "v1.34.3") || string(secret.Data["pin"]) != "4711" {
		t.Errorf("the API server is %s, and the Secret has %q", server.GitVersion, secret.Data)
	}
	cp := key.Login(t, lan, "root", endpoint)
	api.Expect(t, cp.Try, kube.Kubectl+"logs "+pod, pod)
	api.Expect(t, cp.Try, `images=$(ctr -n k8s.io images ls -q) && echo "old: $(grep -c v1.33 <<<"$images")"`, "old: 0")
	cp.Expect(t, map[string]string{
		"grep -ho 'image: .*kube-.*' /etc/kubernetes/manifests/* | grep -c v1.34.3":  "3",
		"etcdutl snapshot status /var/lib/imgbuild/snapshots/kubernetes-1.33.4-*.db": `[0-9a-f]+, \d+, \d+, .*`,
		// The verdict is older than the first manifest that kubeadm made for the new version.
		"journalctl -b -u imgbuild-judge -o cat": ".*release 2 works, and is kept.*",
		`kept=$(journalctl -b -u imgbuild-judge -g 'is kept' -o short-unix | cut -d. -f1); find /etc/kubernetes/manifests -name '*.yaml' ! -newermt "@$kept"`: "",
		"imgbuild-firstboot upgrade --rollback": ".*Kubernetes 1.34 may have stored data that 1.33 cannot read.*",
	})
	said, err := lan.Command(t.Context(), need.Imgbuild(t), "upgrade", "rollback", "--cluster", dir, "--yes").CombinedOutput()
	if err == nil || !matches("cp: Kubernetes 1.34 may have stored data that 1.33 cannot read", string(said)) {
		t.Errorf("the rollback ended with %v:\n%s", err, said)
	}
}

// A worker VM follows its control plane from Kubernetes 1.33.4 to 1.34.3.
func TestWorkerUpgradeKeepsItsData(t *testing.T) {
	next := filepath.Join(t.TempDir(), "worker.ostree")
	need.Run(t, "build", "--role=worker", "--format=ostree", "-o", filepath.Dir(next))
	b := newBoxIn(t, clusterWithLedger(t), qemu.BIOS, "--blueprint", earlierKubernetes(t))
	t.Log("\n" + need.Run(t, "release", "create", next, "--cluster", b.dir))
	b.api.WaitNode(t, boxName, runs("v1.33.4"))
	firstPod := ledgerPod(t, b.api, "")

	said, err := b.apply(t, b.lan.Serve(t, b.repository()))
	t.Log(said)
	must(t, err)

	b.api.WaitNode(t, boxName, kube.Ready, runs("v1.34.3"), settledOn(describe(t, next).Commit))
	secondPod := ledgerPod(t, b.api, firstPod)
	b.api.Expect(t, b.controlPlane.Shell, kube.Kubectl+"logs "+secondPod, firstPod+"\n"+secondPod)
}

// ledgerPod waits for a pod of the workload to run, other than one from before.
func ledgerPod(t *testing.T, api *kube.Client, not string) (name string) {
	t.Helper()
	need.Eventually(t, api.Timeout, "the workload", func() error {
		var pods corev1.PodList
		err := api.Get("/api/v1/namespaces/default/pods", &pods)
		for _, pod := range pods.Items {
			name = pod.Name
			if name != not && pod.Status.Phase == corev1.PodRunning {
				return nil
			}
		}
		return errors.Join(err, fmt.Errorf("none of %d pods runs", len(pods.Items)))
	})
	return name
}
