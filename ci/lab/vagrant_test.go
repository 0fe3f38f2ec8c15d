//go:build integration && e2e

package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/testutil/testneed"
)

func TestVagrantUp(t *testing.T) {
	testneed.Programs(t, "vagrant")
	h, dir := newHost(t, "vagrant"), filepath.Join(t.TempDir(), "my lab")
	wantUntouched := h.startLibvirt(t)
	need.Run(t, "lab", "init", "--provider=vagrant", dir)
	h.env = append(h.env, "IMGBUILD="+need.Imgbuild(t), "IMGBUILD_LAB="+labName, "VAGRANT_CWD="+dir, "VAGRANT_HOME="+t.TempDir(), "VAGRANT_CHECKPOINT_DISABLE=1",
		"BUTANE="+writeTemp(t, "site.bu", siteButane), "BLUEPRINT="+writeTemp(t, "site.toml", siteBlueprint))
	if len(vmWorkers) != 2 {
		h.env = append(h.env, fmt.Sprint("WORKERS=", len(vmWorkers)))
	}
	vagrant := func(args ...string) string {
		t.Helper()
		return need.Output(t, h.command(t.Context(), append([]string{"vagrant"}, args...)...))
	}

	start := time.Now()
	said := vagrant("up")
	t.Logf("up in %v", time.Since(start).Round(time.Second))
	wantPhrases(t, said, "is up: kubectl")
	h.wantReady(t, filepath.Join(dir, "kubeconfig"), append([]string{"cp-1"}, vmWorkers...)...)
	wantPhrases(t, vagrant("ssh", "worker-1", "-c", "id -un; sudo id -un; cat /etc/site; grep -c insecure .ssh/authorized_keys; true"), "vagrant", "root", "once0")

	vagrant("destroy", "--force")
	wantUntouched()
	if boxes := vagrant("box", "list"); strings.Contains(boxes, "imgbuild") {
		t.Errorf("Vagrant still has\n%s", boxes)
	}
	if _, err := os.Stat(filepath.Join(dir, "kubeconfig")); err == nil {
		t.Error("the kubeconfig is left")
	}
}

// Vagrant takes the catalogue's checksum, and no other format has its user.
func TestBoxAndItsCatalogue(t *testing.T) {
	testneed.Programs(t, "vagrant")
	out := t.TempDir()
	need.Run(t, "build", "--role=worker", "--format=vagrant,qcow2", "-o", out)
	h := newHost(t, "iso")
	h.env = append(h.env, "VAGRANT_CWD="+out, "VAGRANT_HOME="+t.TempDir(), "VAGRANT_CHECKPOINT_DISABLE=1")
	said := need.Output(t, h.command(t.Context(), "vagrant", "box", "add", "--no-tty", filepath.Join(out, "worker.box.json")))
	wantPhrases(t, said, "comparing box checksum", "Successfully added box 'imgbuild/worker'")
	for name, want := range map[string]bool{"worker.box": true, "worker.qcow2": false} {
		if config := need.Run(t, "inspect", "--ignition", filepath.Join(out, name)); strings.Contains(config, "vagrant") != want {
			t.Errorf("%s holds\n%s", name, config)
		}
	}
}
