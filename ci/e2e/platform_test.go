//go:build e2e

package e2e

import (
	"bytes"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"text/template"

	"github.com/vincent-petithory/dataurl"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/qemu"
)

// The OVA's disk, with the devices that its descriptor asks for. It boots on BIOS, as Debian's
// UEFI firmware finds no disk on that controller.
func TestOVADiskBootsAndJoins(t *testing.T) {
	lan, key, dir := newLAN(t), qemu.NewKey(t), t.TempDir()
	cluster, api := startNamespaceCluster(t, lan)
	ova := need.Build(t, "worker", "ova", "--cluster", cluster, "--ssh-key", key.File)
	if members := need.Output(t, exec.Command("tar", "-xvf", ova, "-C", dir)); members != "imgbuild.ovf\nimgbuild.mf\ndisk.vmdk\n" {
		t.Errorf("it holds\n%s", members)
	}
	verify := exec.Command("sha256sum", "--check", "--strict", "imgbuild.mf")
	verify.Dir = dir
	need.Output(t, verify)
	disk := filepath.Join(dir, "disk.qcow2") // Such a VMDK cannot be written to.
	need.Output(t, exec.Command("qemu-img", "create", "-f", "qcow2", "-F", "vmdk", "-b", filepath.Join(dir, "disk.vmdk"), disk))

	vm := qemu.Start(t, lan, qemu.Machine{Disk: disk, VMware: true})
	name := vm.WaitReady(t)
	t.Logf("worker, OVA, BIOS: power-on to Ready in %v", vm.Uptime())
	shell := key.Login(t, lan, "root", addressOf(t, api.WaitNode(t, name, kube.Ready)))
	shell.Expect(t, healthySystem)
	shell.Expect(t, map[string]string{
		"systemctl is-enabled open-vm-tools": "enabled",
		// The daemon says nothing outside VMware. This program loads the same libraries.
		"vmware-toolbox-cmd --version":                      ".*must be run inside a virtual machine.*",
		"lsmod | grep -o -e ^vmxnet3 -e ^vmw_pvscsi | sort": "vmw_pvscsi\nvmxnet3",
		"id vagrant": ".*no such user",
	})
}

const (
	kubeadmScript = `#!/bin/bash
set -e
NODE_NAME=$(hostname) envsubst </etc/kubeadm.yml >/etc/kubeadm.yml.tmp
mv /etc/kubeadm.yml.tmp /etc/kubeadm.yml
kubeadm join --config /etc/kubeadm.yml
mkdir -p /run/cluster-api
echo success >/run/cluster-api/bootstrap-success.complete
mv /etc/kubeadm.yml /tmp/
`
	joinConfiguration = `apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery:
  bootstrapToken: {apiServerEndpoint: %q, token: %q, caCertHashes: [%q]}
nodeRegistration:
  name: ${NODE_NAME}
  taints: [{key: node.cluster.x-k8s.io/uninitialized, effect: NoSchedule}]
`
)

// User data as Cluster API's kubeadm provider shapes it, in Ignition's spec 2.3, on a config drive.
func TestClusterAPIUserDataJoins(t *testing.T) {
	lan, key := newLAN(t), qemu.NewKey(t)
	controlPlane, admin := nsnode.StartKubeadm(t, lan, nsnode.Build(t, "controlplane"), endpoint)
	api := kube.New(t, lan, admin)
	api.Timeout = qemu.Timeout
	disk := need.Build(t, "worker", "qcow2", "--blueprint", "../../blueprints/examples/cluster-api.toml")
	join := regexp.MustCompile(`join (\S+) --token (\S+) \S+ (\S+)`).FindStringSubmatch(controlPlane.Run(t, "kubeadm", "token", "create", "--print-join-command"))
	var userData bytes.Buffer
	shape := template.New("cluster-api.json.tmpl").Funcs(template.FuncMap{"data": func(text string) string { return "data:," + dataurl.EscapeString(text) }})
	must(t, template.Must(shape.ParseFiles("testdata/cluster-api.json.tmpl")).Execute(&userData,
		struct{ Key, Script, Config string }{key.Public, kubeadmScript, fmt.Sprintf(joinConfiguration, join[1], join[2], join[3])}))
	const name = "md-0-x7k2p"
	drive := qemu.Volume(t, qemu.ISO9660, "config-2", map[string][]byte{
		"openstack/latest/user_data":      userData.Bytes(),
		"openstack/latest/meta_data.json": []byte(`{"hostname": "` + name + `.novalocal"}`),
	})

	vm := qemu.Start(t, lan, qemu.Machine{Disk: disk, ConfigDrive: drive})
	vm.WaitConsole(t, name+" login:")
	address := addressOf(t, api.WaitNode(t, name))
	shell := key.Login(t, lan, "capi", address)
	shell.Expect(t, map[string]string{
		"systemctl is-system-running --wait; cat /run/cluster-api/bootstrap-success.complete": "running\nsuccess",
		"systemctl is-active imgbuild-firstboot":                                              "inactive",
	})
	shell.Run(t, "echo '"+addOnNetwork+"' | sudo tee /etc/cni/net.d/10-add-on.conflist; sync")
	before := api.WaitNode(t, name, kube.Ready)
	api.RunPod(t, name)

	vm.PowerOff()
	vm.PowerOn(t)
	api.WaitNode(t, name, kube.RebootedSince(before), kube.Ready)
}
