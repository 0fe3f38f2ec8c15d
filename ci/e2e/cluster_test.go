//go:build e2e

package e2e

import (
	"net/http"
	"strconv"
	"strings"
	"testing"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/qemu"
)

// The agent's budget.
const (
	agentOnDisk   = 35e6
	agentResident = 30e6
)

// A control plane on a qcow2 disk with Secure Boot, and a live worker that joins by URL.
func TestTwoVMs(t *testing.T) {
	lan, key := newLAN(t), qemu.NewKey(t)
	cluster := need.Cluster(t, endpoint)
	disk := need.Build(t, "controlplane", "qcow2", "--cluster", cluster, "--name", "cp", "--ssh-key", key.File)
	blank := need.Build(t, "worker", "iso")

	controlPlane := qemu.Start(t, lan, qemu.Machine{Disk: disk, Firmware: qemu.SecureBoot, MemoryMiB: 2560})
	controlPlane.WaitReady(t)
	t.Logf("control plane, qcow2, Secure Boot: power-on to Ready in %v", controlPlane.Uptime())
	api := kube.Open(t, lan, cluster)
	api.Timeout = qemu.Timeout
	api.WaitNode(t, "cp", kube.Ready, kube.Labelled(map[string]string{"imgbuild/role": "controlplane"}))
	cp := key.Login(t, lan, "root", endpoint)
	cp.Expect(t, secureBootEnforced)
	cp.Expect(t, healthySystem)
	checkAgentSize(t, cp)

	kubeconfig := api.Token(t)
	url := lan.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(kubeconfig) }))
	need.Run(t, "personalize", blank, "-o", blank, "--cluster", cluster, "--join-url", url+"/join", "--ssh-key", key.File)
	// An emulated control plane needs a core to itself.
	worker := qemu.Start(t, lan, qemu.Machine{CDROM: blank, CPUs: 1}.WithoutBootLoader(t, blank))
	name := worker.WaitReady(t)
	t.Logf("worker, ISO, joined by URL: power-on to Ready in %v", worker.Uptime())
	first := api.WaitNode(t, name, kube.Ready)
	shell := key.Login(t, lan, "root", addressOf(t, first))
	shell.Expect(t, healthySystem)
	t.Run("pod network", func(t *testing.T) {
		api.CheckNetwork(t, cp.Try, kube.Machine{Name: name, Shell: shell.Try}, kube.Machine{Name: "cp", Shell: cp.Try})
	})
	checkAgentSize(t, shell)

	worker.PowerOff()
	worker.PowerOn(t)
	if again := worker.WaitReady(t); again != name {
		t.Fatalf("after a power cycle %s is called %s", name, again)
	}
	t.Logf("live worker, after a power cycle: Ready under its name in %v", worker.Uptime())
	api.WaitNode(t, name, kube.Ready, kube.RebootedSince(first))
	api.WaitNode(t, "cp", kube.Ready)
	if nodes := api.Nodes(t); len(nodes) != 2 {
		t.Errorf("the cluster has %d nodes, want 2", len(nodes))
	}
}

func checkAgentSize(t *testing.T, shell qemu.Shell) {
	t.Helper()
	sizes := strings.Fields(shell.Run(t, "stat -c %s /usr/bin/imgbuild-firstboot; "+
		"awk '/VmHWM/ {print $2 * 1024}' /proc/$(systemctl show -P MainPID imgbuild-firstboot)/status"))
	onDisk, err := strconv.ParseFloat(sizes[0], 64)
	must(t, err)
	resident, err := strconv.ParseFloat(sizes[1], 64)
	must(t, err)
	t.Logf("the agent takes %.1f MB on disk, and was at most %.1f MB resident", onDisk/1e6, resident/1e6)
	if onDisk > agentOnDisk || resident > agentResident {
		t.Errorf("that is over its budget of %v and %v MB", agentOnDisk/1e6, agentResident/1e6)
	}
}
