//go:build integration && e2e

package lab

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/kube/kubeclient"
)

// A plain user, with images that somebody has built for them.
func TestQEMULabWithoutRoot(t *testing.T) {
	h, lab := newHost(t, "qcow2"), " --name "+labName
	home, err := os.MkdirTemp("", "imgbuild,user")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(home) })
	images := ""
	for _, role := range []string{"controlplane", "worker"} {
		need.Run(t, "build", "--role", role, "--format=qcow2", "-o", home, "--blueprint", writeTemp(t, "site.toml", siteBlueprint))
		images += " --image " + filepath.Join(home, role+".qcow2")
	}
	need.Output(t, exec.Command("cp", need.Imgbuild(t), home))
	need.Output(t, exec.Command("chown", "--recursive", "65534:65534", home))
	h.state, h.program = filepath.Join(home, "state"), filepath.Join(home, "imgbuild")
	h.enter, h.env = []string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"}, append(h.env, "HOME="+home, "XDG_STATE_HOME="+h.state)
	must(t, os.WriteFile(filepath.Join(home, "site.bu"), []byte(siteButane), 0o644))
	h.tidy(t, labName)
	h.refused(t, "lab up --provider=namespace"+lab, "need root")

	start := time.Now()
	t.Log(h.run(t, "lab up --provider=qemu --workers 1 --label rack=r1 --butane "+filepath.Join(home, "site.bu")+images+lab))
	t.Logf("up in %v", time.Since(start).Round(time.Second))
	status := h.status(t, labName)
	api := h.wantReady(t, status.Kubeconfig, "cp-1", "worker-1")
	h.wantSite(t, api, "worker-1")
	// Each has the same address behind QEMU's NAT.
	if got := kubeclient.InternalIP(api.WaitNode(t, "worker-1")); got != status.Nodes[1].Address {
		t.Errorf("it advertises %s", got)
	}
	h.run(t, "lab down"+lab, "Removed")
	h.enter = nil
	h.wantNoTraces(t)
}
