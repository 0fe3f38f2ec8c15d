//go:build integration && e2e

package daytwo

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/qemu"
	"imgbuild/ci/internal/shop"
	"imgbuild/internal/api/stickedits"
	"imgbuild/internal/sys/fileio"
)

// till is the application, as one pod on each node.
const till = `{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: till}, spec: {selector: {matchLabels: {app: till}},
  template: {metadata: {labels: {app: till}}, spec: {terminationGracePeriodSeconds: 1,
    containers: [{name: till, image: 'example.com/till:%s', command: [httpd, -f, -p, '8080', -h, /www]}]}}}}`

// useVersion puts a version of the application into the directory, and returns a blueprint with its image.
func (s *site) useVersion(t *testing.T, version string) (blueprint string) {
	s.put(t, "manifests/till.yaml", fmt.Sprintf(till, version))
	blueprint = filepath.Join(t.TempDir(), "till.toml")
	text := fmt.Sprintf("[[containers]]\nsource = 'oci:%s'\nname = 'example.com/till:%s'\n", shop.WebImage(t, "till "+version), version)
	must(t, os.WriteFile(blueprint, []byte(text), 0o644))
	return blueprint
}

// writeStick runs outside the LAN, and so cannot reach the API.
func (s *site) writeStick(t *testing.T, flags ...string) string {
	stick := filepath.Join(t.TempDir(), "stick.img")
	t.Log(need.Run(t, append([]string{"stick", "write", stick, "--cluster", s.dir}, flags...)...))
	return stick
}

// wantVersion asks the pod of each node.
func (s *site) wantVersion(t *testing.T, version string) {
	t.Helper()
	need.Eventually(t, qemu.Timeout, "version "+version+" on both nodes", func() error {
		time.Sleep(2 * time.Second)
		var pods corev1.PodList
		if err := s.api.Get("/api/v1/namespaces/default/pods", &pods); err != nil || len(pods.Items) != 2 {
			return fmt.Errorf("there are %d pods (%w)", len(pods.Items), err)
		}
		for _, pod := range pods.Items {
			said, err := s.nodes["w1"].Shell(fmt.Sprintf(`timeout 10 bash -c 'exec 3<>/dev/tcp/%s/8080 && printf "GET / HTTP/1.0\r\n\r\n" >&3 && cat <&3'`, pod.Status.PodIP))
			if err != nil || !strings.HasSuffix(said, "till "+version) {
				return fmt.Errorf("%s on %s says %q (%w)", pod.Name, pod.Spec.NodeName, said, err)
			}
		}
		return nil
	})
}

func TestAnApplicationGoesToItsNextVersionByStick(t *testing.T) {
	s := newSite(t, "name\n", "--schedulable")
	first := s.useVersion(t, "1.0")
	s.put(t, "manifests/old.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: old}}")
	vm := qemu.Start(t, s.lan, qemu.Machine{Disk: need.Build(t, "controlplane", "qcow2", "--cluster", s.dir, "--name=cp", "--blueprint", first), MemoryMiB: 3072})
	vm.WaitReady(t)
	s.nodes["w1"] = nsnode.Start(t, s.lan, nsnode.Build(t, "worker", "--cluster", s.dir, "--name=w1", "--blueprint", first), nsnode.Options{})
	s.api.Timeout = qemu.Timeout
	s.wantVersion(t, "1.0")
	before := s.api.Nodes(t)

	older := s.writeStick(t, "--edits", "--blueprint", first)
	must(t, os.Remove(filepath.Join(s.dir, "manifests/old.yaml")))
	newer := s.writeStick(t, "--edits", "--blueprint", s.useVersion(t, "2.0"))
	again := filepath.Join(t.TempDir(), "again.img")
	need.Output(t, exec.Command("cp", newer, again))
	vm.Plug(t, newer)
	t.Log(vm.WaitConsole(t, `Stick: applied the edits of [^,\n]*UTC\n`)[0])
	s.wantVersion(t, "2.0")
	if err := s.api.Get(configMaps+"/old", &struct{}{}); !errors.Is(err, kube.ErrNotFound) {
		t.Errorf("what has left the directory is still there (%v)", err)
	}
	for _, node := range before {
		if s.api.WaitNode(t, node.Name).Status.NodeInfo.BootID != node.Status.NodeInfo.BootID {
			t.Error(node.Name, "has rebooted")
		}
	}
	s.awaitOnStick(t, newer, "cp: applied the edits")

	vm.Plug(t, older)
	t.Log(vm.WaitConsole(t, `Stick: refused: .*older than.*`)[0])
	vm.Plug(t, again)
	vm.WaitConsole(t, `Stick: the site has the edits of .* already`)
	s.useVersion(t, "3.0")
	vm.Plug(t, s.unsignedStick(t))
	t.Log(vm.WaitConsole(t, `Stick: refused: the edits are not signed by this cluster.*`)[0])
	s.wantVersion(t, "2.0")

	reports := s.writeStick(t, "--reports")
	vm.Plug(t, reports)
	s.awaitOnStick(t, reports, "Ready")
	s.useVersion(t, "2.0")
	s.run(t, true, "cluster apply")
}

// unsignedStick has the directory's edits, without their signature.
func (s *site) unsignedStick(t *testing.T) string {
	dir, name := t.TempDir(), path.Join(stickedits.Dir, stickedits.File)
	need.Run(t, "stick", "write", dir, "--cluster", s.dir, "--edits", "--no-images")
	text := regexp.MustCompile(`,"signature":"[^"]*"`).ReplaceAllString(fileio.Text(dir, name), "")
	return qemu.Volume(t, qemu.FAT, "EDITS", map[string][]byte{name: []byte(text)})
}

func (s *site) awaitOnStick(t *testing.T, stick, phrase string) {
	t.Helper()
	need.Eventually(t, qemu.Timeout, phrase+" on the stick", func() error {
		time.Sleep(2 * time.Second)
		said, err := exec.Command(need.Imgbuild(t), "stick", "read", stick).CombinedOutput()
		if err != nil || !strings.Contains(string(said), phrase) {
			return fmt.Errorf("%s (%w)", said, err)
		}
		t.Logf("%s", said)
		return nil
	})
}
