//go:build integration && e2e

package daytwo

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/internal/sys/fileio"
)

func TestLogsAndRebootsGoThroughTheAPI(t *testing.T) {
	s := newSite(t, "name\n")
	s.start(t, "cp", "w1", "w2")
	w1 := s.nodes["w1"]
	s.expect(t, "cp", kube.Kubectl+"get --raw /api/v1/nodes/w1/proxy/healthz", "ok")

	t.Run("logs", func(t *testing.T) {
		w1.Run(t, "systemd-run", "--wait", "--unit=till", "printf", `the drawer is \033[2Jopen\n`)
		if said := s.run(t, true, "nodes logs w1 --unit till", "the drawer is"); strings.Contains(said, "kubelet") || strings.Contains(said, "\x1b") {
			t.Error("it has another unit's lines, or an escape code")
		}
		if said := s.run(t, true, "nodes logs cp --lines 3"); strings.Count(said, "\n") != 3 {
			t.Error("want three lines")
		}
		s.run(t, false, "nodes logs w9", "no node w9")
		s.run(t, true, "nodes logs w1 --unit kublet", "Check its spelling")
	})
	t.Run("following", func(t *testing.T) {
		output, err := os.Create(filepath.Join(t.TempDir(), "output"))
		must(t, err)
		defer output.Close()
		follow := s.command(t, "nodes logs w1 --follow --unit till")
		follow.Stdout, follow.Stderr = output, output
		must(t, follow.Start())
		for _, word := range []string{"first", "second"} {
			w1.Run(t, "systemd-run", "--wait", "--unit=till", "echo", word+" sale")
			need.Eventually(t, timeout, "the "+word+" line", func() error {
				if text := fileio.Text(output.Name()); !strings.Contains(text, word+" sale\n") && !strings.HasSuffix(text, word+" sale") {
					return errors.New(text)
				}
				return nil
			})
		}
		must(t, errors.Join(follow.Process.Signal(os.Interrupt), follow.Wait()))
		s.expect(t, "w1", "ls /run/imgbuild/logs | wc -l; ! pgrep journalctl", "0")
	})
	t.Run("gather", func(t *testing.T) {
		archive := filepath.Join(t.TempDir(), "logs.tar.gz")
		s.run(t, false, "nodes gather w9 --no-ssh -o "+archive, `has a node "w9"`)
		s.run(t, true, "nodes gather --no-ssh -o "+archive)
		for file, phrase := range map[string]string{"journal.log": "the drawer is", "state.log": "Ready"} {
			if text := need.Output(t, exec.Command("tar", "-xOf", archive, "imgbuild-gather/machines/w1/"+file)); !strings.Contains(text, phrase) {
				t.Errorf("%s lacks %q", file, phrase)
			}
		}
	})
	t.Run("only an admin may", func(t *testing.T) {
		for _, role := range []string{"view", "edit"} {
			file := filepath.Join(t.TempDir(), "kubeconfig")
			s.run(t, true, "cluster kubeconfig --user "+role+"er --role "+role+" -o "+file)
			s.run(t, false, "nodes logs w1 --kubeconfig "+file, "admin")
			s.run(t, false, "nodes reboot w1 --yes --kubeconfig "+file, "admin")
		}
	})

	pod := s.api.RunPod(t, "w1")
	s.run(t, false, "nodes reboot w1", "--yes")
	s.put(t, "manifests/guarded.yaml", guarded)
	s.run(t, true, "cluster apply")
	s.expect(t, "cp", kube.Kubectl+"get pdb guarded -o jsonpath={.status.currentHealthy}", "1")
	s.run(t, false, "nodes reboot w1 --yes --timeout=10s", "waited 10s for the drain", "--no-drain")
	s.api.WaitNode(t, "w1", isOpen)
	s.put(t, "manifests/guarded.yaml", strings.Replace(guarded, "minAvailable: 1", "minAvailable: 0", 1))
	s.run(t, true, "cluster apply")

	for _, name := range []string{"w1", "cp"} {
		before := s.api.WaitNode(t, name)
		var said bytes.Buffer
		reboot := s.command(t, "nodes reboot --yes "+name)
		reboot.Stdout, reboot.Stderr = &said, &said
		must(t, reboot.Start())
		s.nodes[name].AwaitReboot(t)
		if err := reboot.Wait(); err != nil {
			t.Fatalf("%v: %s", err, &said)
		}
		t.Log(&said)
		s.api.WaitNode(t, name, kube.Ready, kube.RebootedSince(before), isOpen)
	}
	s.expect(t, "cp", kube.Kubectl+"get pod "+pod.Name+" -o jsonpath={.status.phase}", "Running")

	s.run(t, true, "nodes shutdown w2 --yes", "w2 is shutting down")
	s.nodes["w2"].AwaitPowerOff(t)
	s.await(t, "nodes logs w2", "w2 is off")
	s.nodes["w2"].PowerOn(t)
	s.api.WaitNode(t, "w2", kube.Ready, isOpen)
}

// guarded is a pod on w1 that no drain may evict.
const guarded = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: guarded}, spec: {selector: {matchLabels: {app: guarded}},
  template: {metadata: {labels: {app: guarded}}, spec: {nodeSelector: {kubernetes.io/hostname: w1},
    containers: [{name: c, image: 'localhost/imgbuild/pause:3.10.1'}]}}}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: guarded}, spec: {minAvailable: 1, selector: {matchLabels: {app: guarded}}}}`

func isOpen(node corev1.Node) error {
	if node.Spec.Unschedulable {
		return errors.New("it is cordoned")
	}
	return nil
}
