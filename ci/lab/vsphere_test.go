//go:build integration && e2e

package lab

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"

	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/testnet"
)

type vspherePool struct {
	*pool
	*vcenter
	// settings follow the file's own keys.
	settings string
}

func TestVSpherePool(t *testing.T) {
	h := newHost(t, "iso")
	h.lan.StartDHCP(t, testnet.DHCP{})
	p := vspherePool{pool: newPool(t, h, "vsphere", need.Build(t, "worker", "ova")), vcenter: h.startVCenter(t)}
	p.settings = fmt.Sprintf("[vsphere]\nthumbprint = %q\n[size]\ncpus = 3\nmemory_mib = 1024\ndisk_gib = 40\n", soap.ThumbprintSHA256(p.server.Certificate()))
	others, err := p.list(t.Context())
	must(t, err)

	t.Run("what is missing is named first", p.testRefusals)
	p.hypervise(t, h.lan, nsnode.Build(t, "worker"), func(t *testing.T) {
		_ = t.Run("scale up", p.testScaleUp) && t.Run("a changed image", p.testChangedImage) && t.Run("all are off", p.testAllOff) &&
			t.Run("watch", p.testWatch) && t.Run("scale down", p.testScaleDown) && t.Run("one never joins", p.testNeverJoins)
	})

	// A machine that somebody has renamed still has its tag.
	_, renamed := p.find(t, p.names(t)[0])
	task, err := renamed.Rename(t.Context(), "mine-now")
	must(t, err)
	must(t, task.Wait(t.Context()))
	h.refused(t, "pool destroy"+p.args, p.names(t)[0], "--yes")
	h.run(t, "pool destroy --yes"+p.args, "removed: 2")
	p.wantReady(t, 0)
	if left, err := p.list(t.Context()); err != nil || len(left) != len(others) {
		t.Errorf("vCenter had %d machines and has %d (%v)", len(others), len(left), err)
	}
	h.run(t, "pool destroy"+p.args, "removed: 0")
}

func (p vspherePool) names(t *testing.T) (names []string) {
	var status struct{ Machines []struct{ Name string } }
	must(t, json.Unmarshal([]byte(p.run(t, "pool status --json"+p.args)), &status))
	for _, m := range status.Machines {
		names = append(names, m.Name)
	}
	return names
}

func (p vspherePool) testRefusals(t *testing.T) {
	var noise string
	for range 5000 {
		noise += rand.Text()
	}
	large := writeTemp(t, "large.bu", "variant: fcos\nversion: 1.5.0\nstorage: {files: [{path: /etc/large, contents: {inline: "+noise+"}}]}\n")
	for rest, want := range map[string]string{
		"": "is not trusted",
		"[vsphere]\nthumbprint = '" + strings.Repeat("00", 32) + "'":      "thumbprint does not match",
		strings.Replace(p.settings, "\n", "\ndatastore = 'missing'\n", 1): "datastore 'missing' not found",
		strings.Replace(p.settings, "1024", "4000000", 1):                 "MiB of memory",
		fmt.Sprintf("butane = [%q]\n%s", large, p.settings):               "guestinfo has room for 65536",
	} {
		p.write(t, 2, rest)
		if said := p.refused(t, "pool apply"+p.args, want); strings.Contains(said, vcenterPassword) {
			t.Errorf("it shows the password: %s", said)
		}
	}
	ca, err := p.server.CertificateFile()
	must(t, err)
	p.write(t, 2, fmt.Sprintf("[vsphere]\nca_file = %q", ca))
	if plan := p.run(t, "pool apply --dry-run"+p.args); strings.Count(plan, "create") != 2 || p.count("ImportVApp")+p.count("CloneVM_Task") > 0 {
		t.Errorf("something was made, or the plan is wrong:\n%s", plan)
	}
}

func (p vspherePool) testScaleUp(t *testing.T) {
	p.write(t, 2, p.settings)
	p.expire.Store(new("ReconfigVM_Task"))
	p.run(t, "pool apply"+p.args)
	names := p.wantReady(t, 2)
	if uploads := p.count("ImportVApp"); uploads != 1 || p.expire.Load() != nil {
		t.Errorf("there were %d uploads, or no session expired", uploads)
	}
	first, _ := p.find(t, names[0])
	disk := object.VirtualDeviceList(first.Config.Hardware.Device).SelectByType((*types.VirtualDisk)(nil))[0].(*types.VirtualDisk)
	if hardware := first.Config.Hardware; hardware.NumCPU != 3 || hardware.MemoryMB != 1024 || disk.CapacityInKB != 40<<20 {
		t.Errorf("it has %d CPUs, %d MiB and a disk of %d KiB", hardware.NumCPU, hardware.MemoryMB, disk.CapacityInKB)
	}
	if strings.Contains(string(ignitionOf(first)), "fleet.key") {
		t.Error("it has the fleet key")
	}
	wantPhrases(t, p.run(t, "nodes list --cluster "+p.dir), "named-token")
	p.run(t, "pool apply"+p.args, "Nothing to change")
}

func (p vspherePool) testChangedImage(t *testing.T) {
	before := p.names(t)
	need.Run(t, "personalize", p.image, "-o", p.image, "--label", "image=second")
	var result struct{ Steps []struct{ Action string } }
	must(t, json.Unmarshal([]byte(need.Output(t,
		p.command(t.Context(), append([]string{p.program, "pool", "apply", "--json"}, strings.Fields(p.args)...)...))), &result))
	if got := fmt.Sprint(result.Steps); got != "[{create} {remove} {create} {remove}]" {
		t.Errorf("the steps were %s", got)
	}
	for _, name := range p.wantReady(t, 2) {
		if node := p.api.WaitNode(t, name); slices.Contains(before, name) || node.Labels["image"] != "second" {
			t.Errorf("%s is of the old image", name)
		}
	}
	machines, err := p.list(t.Context())
	if templates := slices.DeleteFunc(machines, func(m mo.VirtualMachine) bool { return !m.Config.Template }); err != nil || len(templates) != 1 {
		t.Errorf("there are %d templates (%v)", len(templates), err)
	}
}

func (p vspherePool) testAllOff(t *testing.T) {
	before := p.names(t)
	for _, name := range before {
		p.powerOff(t, name)
	}
	p.run(t, "pool apply"+p.args, "Starting "+before[0], "Starting "+before[1])
	if !slices.Equal(p.wantReady(t, 2), before) {
		t.Error("machines were replaced")
	}
}

func (p vspherePool) testWatch(t *testing.T) {
	watch := p.command(t.Context(), append([]string{p.program, "pool", "apply", "--watch", "--interval=1s"}, strings.Fields(p.args)...)...)
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	watch.Stdout = log
	must(t, watch.Start())
	stopped := p.names(t)[0]
	// The watch would start the VM before the hypervisor has seen it off.
	must(t, watch.Process.Signal(syscall.SIGSTOP))
	p.powerOff(t, stopped)
	must(t, watch.Process.Signal(syscall.SIGCONT))
	need.Eventually(t, 3*timeout, "the start", func() error {
		if said, _ := os.ReadFile(log.Name()); !strings.Contains(string(said), "start") {
			return fmt.Errorf("it has said %q", said)
		}
		return nil
	})
	must(t, watch.Process.Signal(os.Interrupt))
	must(t, watch.Wait())
	if !slices.Contains(p.wantReady(t, 2), stopped) {
		t.Errorf("%s was replaced", stopped)
	}
}

func (p vspherePool) testScaleDown(t *testing.T) {
	const budgets = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
	newest := p.names(t)[1]
	pod := p.api.RunPod(t, newest)
	must(t, p.api.Create(budgets, json.RawMessage(`{"metadata": {"name": "all"}, "spec": {"minAvailable": 1, "selector": {}}}`)))
	p.write(t, 1, p.settings+"[timeouts]\ndrain = '3s'")
	p.refused(t, "pool apply"+p.args, "the pod default/"+pod.Name+" (it has no controller)")
	p.refused(t, "pool apply --force"+p.args, "a disruption budget protects the pod default/"+pod.Name)
	p.wantReady(t, 2)
	if p.api.WaitNode(t, newest).Spec.Unschedulable {
		t.Error("it stays cordoned")
	}
	must(t, p.api.Delete(budgets+"/all"))
	p.write(t, 1, p.settings)
	p.run(t, "pool apply --force"+p.args, "drain, remove")
	p.wantReady(t, 1)
	if p.api.Get("/api/v1/namespaces/default/pods/"+pod.Name, &pod) == nil {
		t.Error("its pod was not evicted")
	}
}

func (p vspherePool) testNeverJoins(t *testing.T) {
	p.stalled.Store(true)
	p.write(t, 2, p.settings+"[timeouts]\njoin = '3s'")
	p.refused(t, "pool apply"+p.args, "it has not joined in 3s")
	first := p.names(t)[1]
	p.refused(t, "pool apply"+p.args, "Removing "+first)
}
