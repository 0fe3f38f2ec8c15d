//go:build integration && e2e

package lab

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/testutil/testneed"
)

// bystander is somebody else's, with a name that is nearly ours.
const bystander = `<domain type='qemu'><name>imgbuild-%s</name><memory unit='MiB'>64</memory><os><type arch='x86_64'>hvm</type></os></domain>`

// startLibvirt gives the host a libvirt of its own, and returns what checks that it is as it was.
func (h *host) startLibvirt(t *testing.T) (wantUntouched func()) {
	testneed.Programs(t, "libvirtd", "virtlogd", "virsh")
	daemon := h.lan.Command(t.Context(), "unshare", "--mount", "bash", "testdata/libvirtd.sh", t.TempDir())
	daemon.Stderr = t.Output()
	must(t, daemon.Start())
	t.Cleanup(func() { _ = daemon.Wait() })
	// Before this, the socket would be the machine's own.
	need.Eventually(t, timeout, "libvirt's namespaces", func() error {
		if line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", daemon.Process.Pid)); !strings.Contains(string(line), "--kill-child") {
			return fmt.Errorf("it runs %q", line)
		}
		return nil
	})
	h.enter = []string{"nsenter", "--mount", "--target", fmt.Sprint(daemon.Process.Pid), "env", "--chdir", t.TempDir()}
	need.Eventually(t, timeout, "libvirt", func() error { return h.command(t.Context(), "virsh", "-c", "qemu:///system", "version").Run() })
	h.virsh(t, "define", writeTemp(t, "bystander.xml", fmt.Sprintf(bystander, labName)))

	contents := func() string {
		return h.virsh(t, "list", "--all", "--name") + h.virsh(t, "net-list", "--all", "--name") + h.virsh(t, "pool-list", "--all", "--name") +
			need.Output(t, h.command(t.Context(), "sh", "-c", "find /var/lib/libvirt/images/* /var/lib/libvirt/imgbuild-* 2>/dev/null; true"))
	}
	before := contents()
	return func() {
		t.Helper()
		if now := contents(); now != before {
			t.Errorf("libvirt had\n%s\nand has\n%s", before, now)
		}
		h.wantNoTraces(t)
	}
}

func (h *host) virsh(t *testing.T, args ...string) string {
	t.Helper()
	return need.Output(t, h.command(t.Context(), append([]string{"virsh", "-c", "qemu:///system"}, args...)...))
}

func TestLibvirtLab(t *testing.T) {
	h, lab := newHost(t, "qcow2"), " --name "+labName
	h.refused(t, "lab up --provider=libvirt --uri qemu+unix:///system?socket=/nonexistent"+lab, "libvirt does not answer")
	wantUntouched := h.startLibvirt(t)
	h.refused(t, "lab up --provider=libvirt --memory 4000000"+lab, "MiB of memory")
	wantUntouched()

	for _, moment := range []string{"cp-1: making it", "worker-1: making it"} {
		h.killAt(t, "lab up --provider=libvirt"+lab, moment)
		h.run(t, "lab down"+lab, "Removed")
		wantUntouched()
	}

	start := time.Now()
	t.Log(h.run(t, "lab up --provider=libvirt --workers "+fmt.Sprint(len(vmWorkers))+siteFlags(t)+lab))
	t.Logf("up in %v", time.Since(start).Round(time.Second))
	status := h.status(t, labName)
	h.wantSite(t, h.wantReady(t, status.Kubeconfig, append([]string{"cp-1"}, vmWorkers...)...), "worker-1")
	wantPhrases(t, h.virsh(t, "dumpxml", status.Network+"_worker-1"), "<backingStore type='file'")

	h.run(t, "lab down"+lab, "Removed")
	wantUntouched()
	h.run(t, "lab down"+lab, "There is no lab")
}

// vmWorkers are as many as fit: an emulated control plane and one worker keep two cores busy.
var vmWorkers = []string{"worker-1", "worker-2"}[:min(2, max(1, runtime.NumCPU()/2))]

// The control plane runs in namespaces, which leaves the cores to the pool.
func TestLibvirtPool(t *testing.T) {
	h := newHost(t, "iso")
	h.lan.StartDHCP(t, testnet.DHCP{Router: true})
	wantUntouched := h.startLibvirt(t)
	p := newPool(t, h, "libvirt", need.Build(t, "worker", "qcow2"))

	p.write(t, 1, "[libvirt]\nbridge = 'lan'\nstorage_pool = 'missing'")
	h.refused(t, "pool apply"+p.args, `no storage pool "missing"`)
	p.write(t, 1, "[libvirt]\nnetwork = 'missing'")
	h.refused(t, "pool apply"+p.args, `no network "missing"`)
	wantUntouched()

	// An emulated machine may take longer to start again than a real one is given.
	const settings = "[libvirt]\nbridge = 'lan'\n[timeouts]\nunready = '15m'"
	p.write(t, 1, settings)
	h.killAt(t, "pool apply"+p.args, "Making")
	h.run(t, "pool apply"+p.args)
	p.wantReady(t, 1)
	p.write(t, 2, settings)
	h.run(t, "pool apply"+p.args)
	before := p.wantReady(t, 2)

	for domain := range strings.FieldsSeq(h.virsh(t, "list", "--name")) {
		if strings.HasSuffix(domain, before[0]) {
			h.virsh(t, "destroy", domain)
		}
	}
	h.run(t, "pool apply"+p.args, "Starting "+before[0]+", as it is switched off")
	if after := p.wantReady(t, 2); !slices.Equal(after, before) {
		t.Errorf("the pool was %v, and is %v", before, after)
	}
	archive := t.TempDir() + "/evidence.tar.gz"
	h.run(t, "nodes gather --no-ssh --cluster "+p.dir+" --pool "+p.file+" -o "+archive)
	_, content := unpack(t, archive)
	if !strings.Contains(content, "imgbuild: Ready: "+before[1]) {
		t.Error("the archive lacks a machine's console")
	}

	h.run(t, "pool destroy --yes"+p.args, "removed: 2")
	p.wantReady(t, 0)
	wantUntouched()
	p.controlPlane.PowerCut(t)
	h.run(t, "pool destroy"+p.args, "removed: 0", "stay in the cluster")
}
