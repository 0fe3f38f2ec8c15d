//go:build integration && e2e

package upgrade

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/qemu"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/stack"
)

func runs(version string) kube.Check {
	return func(node corev1.Node) error {
		if got := node.Status.NodeInfo.KubeletVersion; !strings.HasPrefix(got, version) {
			return errors.New("its kubelet is " + got)
		}
		return nil
	}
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

// releasedPath is the way from the last release's versions to the default.
var releasedPath = stack.Path("1.34.3", "3.5.16")

// The other tests need these too. This one pays for the compiling.
func TestEarlierVersionsCompile(t *testing.T) {
	for _, line := range releasedPath[:len(releasedPath)-1] {
		said := need.Output(t, exec.Command(filepath.Join(need.Kubernetes(t, line.Kubernetes), "kube-apiserver"), "--version"))
		if said != "Kubernetes v"+line.Kubernetes+"\n" {
			t.Errorf("for %s it says %s", line.Kubernetes, said)
		}
	}
}

func TestReleasedLockBuildsWithItsKubernetes(t *testing.T) {
	lock := filepath.Join(t.TempDir(), "imgbuild.lock")
	need.Output(t, exec.Command(need.Released(t), "lock", "--lock", lock))
	expectVersions := func(flags ...string) {
		t.Helper()
		d := describe(t, need.Build(t, "controlplane", "ostree", append(flags, "--lock", lock)...))
		packages := slices.DeleteFunc(d.Packages, func(p debianPackage) bool { return p.Name != "containerd" })
		if d.Image.Kubernetes != "1.34.3" || d.Image.EtcdTag != releasedPath[0].Etcd+"-0" || len(packages) != 1 || packages[0].Version != stack.Containerd {
			t.Errorf("it has Kubernetes %s, etcd %s and %v", d.Image.Kubernetes, d.Image.EtcdTag, packages)
		}
	}
	expectVersions("--frozen")
	need.Run(t, "lock", "--lock", lock, "--update")
	expectVersions()
}

// releasedSite is a control plane VM and a worker VM that the last release has built.
type releasedSite struct {
	lan            *testnet.Net
	api            *kube.Client
	key            qemu.Key
	work, dir, url string
}

// imgbuild runs a command line in the site's working folder, where its lock is.
func (s releasedSite) imgbuild(t *testing.T, program, line string, more ...string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), program, append(strings.Fields(line), more...)...)
	command.Dir, command.Env = s.work, append(os.Environ(), "IMGBUILD_CLUSTER=")
	return need.Output(t, command)
}

// upgrade runs a command of that name on the LAN, and returns its standard output.
func (s releasedSite) upgrade(t *testing.T, args ...string) (string, error) {
	command := s.lan.Command(t.Context(), need.Imgbuild(t), slices.Concat([]string{"upgrade"}, args, []string{"--cluster", s.dir})...)
	command.Stderr = t.Output()
	output, err := command.Output()
	return string(output), err
}

func (s releasedSite) roll(t *testing.T, args ...string) {
	t.Helper()
	// An emulated machine is several times slower than any real one.
	_, err := s.upgrade(t, append(args, "--yes", "--ready-timeout=25m", "--timeout=45m")...)
	must(t, err)
}

func newReleasedSite(t *testing.T) releasedSite {
	s, released := releasedSite{lan: testnet.New(t), key: qemu.NewKey(t), work: t.TempDir()}, need.Released(t)
	s.dir = filepath.Join(s.work, "shop")
	s.lan.StartDHCP(t, testnet.DHCP{Router: true})
	s.imgbuild(t, released, "cluster init shop --endpoint "+endpoint)
	manifest, err := os.ReadFile("testdata/ledger.yaml")
	must(t, errors.Join(err, os.WriteFile(filepath.Join(s.dir, "manifests/ledger.yaml"), manifest, 0o644)))
	s.imgbuild(t, released, "lock")
	const build = "build --format=qcow2,ostree -o first --cluster shop --ssh-key"
	s.imgbuild(t, released, build, s.key.File, "--role=controlplane", "--name=cp")
	s.imgbuild(t, released, build, s.key.File, "--role=worker", "--name="+boxName, "--address="+boxAddress+testnet.PrefixLength, "--gateway="+testnet.Host)
	s.imgbuild(t, released, "release create first/controlplane.ostree first/worker.ostree --cluster shop")
	s.url = s.lan.Serve(t, http.FileServer(http.Dir(filepath.Join(s.dir, "releases"))))

	qemu.Start(t, s.lan, qemu.Machine{Disk: s.work + "/first/controlplane.qcow2", MemoryMiB: 3072}).WaitReady(t)
	qemu.Start(t, s.lan, qemu.Machine{Disk: s.work + "/first/worker.qcow2", CPUs: 1})
	s.api = kube.Open(t, s.lan, s.dir)
	s.api.Timeout = 2 * qemu.Timeout
	for name, role := range map[string]string{"cp": "controlplane", boxName: "worker"} {
		s.api.WaitNode(t, name, kube.Ready, runs("v1.34.3"), settledOn(describe(t, s.work+"/first/"+role+".ostree").Commit))
	}
	return s
}

// release does what the plan says for its next step.
func (s releasedSite) release(t *testing.T, want stack.Line) {
	t.Helper()
	var plan struct {
		Path []struct{ Kubernetes, Etcd, Command string }
	}
	text, err := s.upgrade(t, "plan", "--json")
	must(t, errors.Join(err, json.Unmarshal([]byte(text), &plan)))
	if len(plan.Path) == 0 || plan.Path[0].Kubernetes != want.Kubernetes || plan.Path[0].Etcd != want.Etcd {
		t.Fatalf("the path is %+v, want %+v next", plan.Path, want)
	}
	for _, line := range []string{
		strings.TrimPrefix(plan.Path[0].Command, "imgbuild "), "build --role=controlplane --format=ostree", "build --role=worker --format=ostree",
		"release create out/controlplane.ostree out/worker.ostree --cluster shop",
	} {
		t.Log("imgbuild " + line + "\n" + s.imgbuild(t, need.Imgbuild(t), line))
	}
}

// The worker goes to 1.35, back to the old containerd, and at the end straight to the default.
func TestReleasedClusterGoesToTheDefaultKubernetes(t *testing.T) {
	need.KubernetesMirror(t, releasedPath[0].Kubernetes, releasedPath[1].Kubernetes)
	s := newReleasedSite(t)
	const secrets = "/api/v1/namespaces/default/secrets"
	need.Eventually(t, s.api.Timeout, "a Secret", func() error {
		return s.api.Create(secrets, corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "till"}, StringData: map[string]string{"pin": "4711"}})
	})
	pods := []string{ledgerPod(t, s.api, "")}
	s.key.Login(t, s.lan, "root", boxAddress).Run(t, `printf '[metrics]\naddress = "127.0.0.1:1338"\n' >>/etc/containerd/config.toml && `+
		"ctr -n mine images import /usr/share/imgbuild/containers/*pause*")
	expectWorker := func(kubernetes, containerd string) {
		t.Helper()
		s.api.WaitNode(t, boxName, kube.Ready, runs("v"+kubernetes))
		pods = append(pods, ledgerPod(t, s.api, pods[len(pods)-1]))
		worker := s.key.Login(t, s.lan, "root", boxAddress)
		s.api.Expect(t, worker.Try, "cat /var/ledger/pods", strings.Join(pods, "\n"))
		worker.Expect(t, map[string]string{
			"containerd --version": ".*" + regexp.QuoteMeta(containerd) + ".*", "ss -Hltn sport 1338": "LISTEN.*",
			"ctr -n mine images check --quiet 2>/dev/null": "localhost/imgbuild/pause:3.10.1",
		})
	}

	for i, line := range releasedPath {
		s.release(t, line)
		s.roll(t, "apply", "--url", s.url, "--role=controlplane")
		s.api.WaitNode(t, "cp", kube.Ready, runs("v"+line.Kubernetes), settledOn(describe(t, s.work+"/out/controlplane.ostree").Commit))
		s.key.Login(t, s.lan, "root", endpoint).Expect(t, map[string]string{
			"grep -ho 'image: .*' /etc/kubernetes/manifests/* | grep -cF -e :v" + line.Kubernetes + " -e :" + line.Etcd: "4",
			"journalctl -b -u imgbuild-judge -o cat": ".*trying etcd " + line.Etcd + ".*trying kube-scheduler.* works, and is kept.*",
			// The verdict is older than the first manifest that kubeadm made for the new version.
			`kept=$(journalctl -b -u imgbuild-judge -g 'is kept' -o short-unix | cut -d. -f1); find /etc/kubernetes/manifests -name '*.yaml' ! -newermt "@$kept"`: "",
		})
		if i == 0 {
			s.roll(t, "apply", "--role=worker")
			expectWorker(line.Kubernetes, stack.Containerd)
			s.roll(t, "rollback", "--role=worker")
			expectWorker("1.34.3", "1.7.")
		}
	}
	s.roll(t, "apply")
	expectWorker(stack.Default().Kubernetes, stack.Containerd)

	var server struct{ GitVersion string }
	var secret corev1.Secret
	need.Eventually(t, s.api.Timeout, "the API", func() error { return errors.Join(s.api.Get("/version", &server), s.api.Get(secrets+"/till", &secret)) })
	if server.GitVersion != "v"+stack.Default().Kubernetes || string(secret.Data["pin"]) != "4711" {
		t.Errorf("the API server is %s, and the Secret has %q", server.GitVersion, secret.Data)
	}
	cp := s.key.Login(t, s.lan, "root", endpoint)
	s.api.Expect(t, cp.Try, `images=$(ctr -n k8s.io images ls -q) && echo "servers: $(grep -c kube-apiserver <<<"$images")"`, "servers: 1")
	cp.Expect(t, map[string]string{
		"etcdutl snapshot status /var/lib/imgbuild/snapshots/kubernetes-1.34.3-*.db 2>/dev/null": `[0-9a-f]+, \d+, \d+, .*`,
		"imgbuild-firstboot upgrade --rollback":                                                  ".*Kubernetes 1.37 may have stored data that 1.36 cannot read.*",
	})
	expectFailure(t, s.lan.Command(t.Context(), need.Imgbuild(t), "upgrade", "rollback", "--cluster", s.dir, "--yes"), "cp: Kubernetes 1.37 may have stored data")
}
