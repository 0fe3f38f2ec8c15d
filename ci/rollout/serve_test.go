//go:build integration

package rollout

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/qemu"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/api/netbootapi"
)

// told needs the machine to be told that, or with "" waits until it has its order.
func (m *simulated) told(t testing.TB, phrase string) {
	t.Helper()
	need.Eventually(t, timeout, fmt.Sprintf("%s to be told %q", m.mac, phrase), func() error {
		said, err := m.claim()
		must(t, err)
		if !strings.Contains(said, phrase) || (said == "") != (phrase == "") {
			return fmt.Errorf("it is told %q", said)
		}
		return nil
	})
}

// The machines are simulated up to their orders, whose configs then boot in namespaces.
func TestServeFromNothingToReady(t *testing.T) {
	inventory := fmt.Sprintf("name,role,mac,serial,labels,butane\ncp,controlplane,%s,CP,,\nbox,,,BOX,rack=a1,box.bu\n", macOf(1))
	s, images := newSite(t, inventory), buildPXE(t, "controlplane", "worker")
	s.lan.StartDHCP(t, testnet.DHCP{})
	cluster, rack := " --cluster "+s.dir, newRack(t, s.lan)
	serve := "serve --interface eth0" + cluster + " --images "
	s.run(t, 1, serve+need.Build(t, "worker", "pxe", "--cluster", s.dir), "holds secrets")
	s.run(t, 1, serve+images, "box.bu")
	must(t, os.WriteFile(filepath.Join(s.dir, "box.bu"),
		[]byte("variant: fcos\nversion: 1.6.0\nstorage: {files: [{path: /etc/mine, contents: {inline: box}}]}"), 0o644))
	s.serve(t, images, "--install-to", "any")
	s.run(t, 1, serve+images, "another 'imgbuild serve' is running")
	for line := range strings.Lines(need.Output(t, s.operator.Command(t.Context(), "ss", "-Hlntu"))) {
		if !strings.Contains(line, "%eth0:") && !strings.Contains(line, "127.0.0.1:8070") {
			t.Errorf("it listens on %s", line)
		}
	}

	stranger := rack.machine(9)
	stranger.serial = "=cmd|${x}\n&& shell"
	must(t, stranger.firmware())
	if script, _ := stranger.script(); !strings.Contains(script, "booting from disk") || strings.Contains(script, "shell") {
		t.Errorf("an unknown machine is told\n%s", script)
	}
	table, _ := get(s.operator, statusURL+"/machines.csv")
	wantPhrases(t, table, ",'=cmd|${x} && shell,"+stranger.mac.String())
	if _, err := fetch(clientIn(s.lan.Namespace), serverURL+"/status.json", 0); err == nil {
		t.Error("the LAN can read the status")
	}

	box, cp, forger := rack.machine(2), rack.machine(1), rack.machine(1)
	box.serial = "box"
	box.told(t, "API does not answer")
	cp.told(t, "nodes approve")
	s.run(t, 0, "nodes list"+cluster, cp.fingerprint(), stranger.mac.String())
	s.run(t, 1, "nodes approve cp"+cluster, "whole fingerprint")
	s.run(t, 0, "nodes approve "+cp.fingerprint()+cluster, "Approved")
	s.serve(t, images, "--install-to", "any")
	forger.told(t, "nodes approve")
	cp.told(t, "")
	must(t, cp.report(netbootapi.Done, ""))
	nsnode.Start(t, s.lan, nsnode.Build(t, "controlplane").WithConfig(cp.order.Ignition), nsnode.Options{Serial: "CP"})
	s.api = kube.Open(t, s.lan, s.dir)
	s.waitStage(t, "cp", "Ready")

	box.told(t, "")
	if config := string(box.order.Ignition); strings.Contains(config, "fleet.key") || !strings.Contains(config, "bootstrap.kubeconfig") {
		t.Error("the worker has the fleet key, or no token")
	}
	for name, wanted := range map[string]bool{"root.squashfs": true, "config.img": false, "..%2fcontrolplane.pxe%2fvmlinuz": false} {
		if got, err := fetch(clientIn(s.lan.Namespace), box.folder+name, 1000); (err == nil && got == 1000) != wanted {
			t.Errorf("%s: %d bytes, %v", name, got, err)
		}
	}
	must(t, box.report(netbootapi.Done, ""))
	s.serve(t, images, "--install-to", "any")
	if script, _ := box.script(); !strings.Contains(script, "booting from disk") {
		t.Errorf("an installed machine is told\n%s", script)
	}
	worker := nsnode.Build(t, "worker")
	node := nsnode.Start(t, s.lan, worker.WithConfig(box.order.Ignition), nsnode.Options{Serial: "BOX"})
	s.waitStage(t, "box", "Ready")
	before := s.api.WaitNode(t, "box", kube.Ready, kube.Labelled(map[string]string{"rack": "a1"}))
	if got := string(node.ReadFile(t, "/etc/mine")); got != "box" {
		t.Errorf("its row's Butane file gave %q", got)
	}

	s.setInventory(t, inventory+"box,,,,,\n")
	s.waitStatus(t, "the bad inventory to show", func(status fleetStatus) bool { return strings.Contains(status.InventoryError, "again on line") })
	s.run(t, 2, "nodes reinstall cp"+cluster, "loses its etcd data")
	s.run(t, 2, "nodes reinstall box"+cluster, "all volumes")
	s.run(t, 0, "nodes reinstall box --yes"+cluster)
	again := rack.machine(2)
	again.serial = "BOX"
	again.told(t, "")
	must(t, again.report(netbootapi.Done, ""))
	node.Reimage(t, worker.WithConfig(again.order.Ignition))
	node.PowerOn(t)
	s.api.WaitNode(t, "box", kube.RebootedSince(before), kube.Ready)
	s.waitStage(t, "box", "Ready")
	s.setInventory(t, inventory+fmt.Sprintf("late,,%s,,,\n", stranger.mac))
	s.waitStage(t, "late", "expected")
	metrics, _ := get(s.operator, statusURL+"/metrics")
	wantPhrases(t, metrics, `imgbuild_serve_machines{stage="Ready"} 2`, "imgbuild_serve_unknown_machines 0", "imgbuild_serve_inventory_ok 1")
	s.wantNoSecretLeft(t)

	t.Run("stick", s.testStick)
}

func (s *site) wantNoSecretLeft(t *testing.T) {
	need.Eventually(t, timeout, "the tokens to go", func() error {
		var secrets corev1.SecretList
		must(t, s.api.Get("/api/v1/namespaces/kube-system/secrets", &secrets))
		for _, secret := range secrets.Items {
			if strings.Contains(string(secret.Data["description"]), "imgbuild cluster token") {
				return fmt.Errorf("%s is there", secret.Name)
			}
		}
		return nil
	})
	secret := regexp.MustCompile(`\b[a-z0-9]{6}\.[a-z0-9]{16}\b|PRIVATE KEY|"ignition"`)
	for _, text := range []string{s.said(t), string(readFile(t, filepath.Join(s.dir, "secrets/serve.db")))} {
		if secret.MatchString(text) {
			t.Error("the log or the state holds a secret")
		}
	}
}

func (s *site) testStick(t *testing.T) {
	folder, image, device := t.TempDir(), filepath.Join(t.TempDir(), "join.img"), qemu.Loop(t, qemu.Blank(t, 200<<20))
	write := "stick write --cluster " + s.dir + " --name Till-3 --label a.b/c=d --vlan 20 --bond all --address 192.0.2.5/24 "
	s.run(t, 1, write+filepath.Join(s.dir, "cluster.toml"), "the cluster needs")
	s.run(t, 1, write+folder+" --gateway 198.51.100.1", "--gateway")
	s.run(t, 2, write+device, "All data is lost", "--yes")
	for _, target := range []string{folder, image, image, device + " --yes"} {
		s.run(t, 0, write+target, "admits till-3", "expires at")
	}
	profile := string(readFile(t, folder+"/imgbuild/node.toml"))
	wantPhrases(t, profile, "name = 'till-3'", "'a.b/c' = 'd'", "vlan = 20")
	for _, volume := range []string{image, device} {
		out := t.TempDir()
		shell(t, `dd if="$1" of="$2/fat" bs=1M skip=1 count=63 status=none; fsck.fat -n "$2/fat"; mcopy -s -i "$2/fat" ::kubeconfig ::node.toml "$2"`, volume, out)
		s.run(t, 0, "validate "+out+"/kubeconfig")
		if got := string(readFile(t, out+"/node.toml")); got != profile {
			t.Errorf("%s holds\n%s", volume, got)
		}
	}
	s.run(t, 0, "stick write --cluster "+s.dir+" --ttl 0 "+folder, "admits nodes", "never expires")
	if _, err := os.Stat(folder + "/imgbuild/node.toml"); err == nil {
		t.Error("the last machine's name is still on the stick")
	}
}
