//go:build e2e

package e2e

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	corev1 "k8s.io/api/core/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/qemu"
	"imgbuild/ci/internal/testnet"
)

const fullBlueprint = `
name = "shop"
version = "1.2.3"

[[packages]]
name = "jq"

[[containers]]
source = "docker-archive:%s"
name = "example.com/till:1"

[node]
taints = ["shop=yes:PreferNoSchedule"]
[node.labels]
from-blueprint = "yes"

[customizations.kernel]
append = "shop.motto=\"a $root; reboot\" shop.plain"
[customizations.timezone]
timezone = "Europe/Berlin"
[customizations.firewall]
ports = ["8080:tcp", "30000-30010:udp"]
[customizations.cacerts]
pem_certs = ["""%s"""]
[customizations.services]
enabled = ["shop"]
masked = ["fstrim.timer"]

[[customizations.group]]
name = "staff2"
gid = 2000
[[customizations.user]]
name = "clerk"
uid = 1500
groups = ["wheel", "staff2"]
password = "plain words"
key = "%s"

[[customizations.directories]]
path = "/etc/shop/keys"
mode = "0750"
group = "staff2"
ensure_parents = true
[[customizations.files]]
path = "/etc/shop/keys/till"
user = "clerk"
mode = "0600"
data = "in the OS"
[[customizations.files]]
path = "/usr/local/bin/open-shop"
mode = "0755"
data = "#!/bin/sh\necho open >/run/shop\n"
[[customizations.files]]
path = "/etc/systemd/system/shop.service"
data = "[Service]\nExecStart=/usr/local/bin/open-shop\n[Install]\nWantedBy=multi-user.target\n"
`

// The ISO as a USB stick under Secure Boot, with every kind of customisation. It joins by a
// stick that is plugged in late, and leaves that stick and the machine's disk as they were.
func TestISOWithSecureBootAndLateStick(t *testing.T) {
	lan, key := newLAN(t), qemu.NewKey(t)
	cluster, api := startNamespaceCluster(t, lan)
	_, ca := lan.ServeTLS(t, http.NotFoundHandler())
	blueprint := writeTemp(t, "shop.toml", fmt.Sprintf(fullBlueprint, containerArchive(t), ca, key.Public))
	// With the fleet key, it would not wait for the stick.
	iso := need.Build(t, "worker", "iso", "--blueprint", blueprint, "--cluster", need.Checkout(t, cluster))
	disk := qemu.Volume(t, qemu.Ext4, "data", map[string][]byte{"precious": []byte("data")})
	stick := qemu.Volume(t, qemu.ExFAT, "JOIN", map[string][]byte{
		"imgbuild/Kubeconfig.yaml.txt": append([]byte("\ufeff"), api.Token(t)...),
		"imgbuild/node.toml":           []byte("name = \"till-3\"\n[labels]\nfrom-stick = \"yes\"\n"),
	})
	diskBefore, stickBefore := digestOf(t, disk), digestOf(t, stick)

	vm := qemu.Start(t, lan, qemu.Machine{Stick: iso, Disk: disk, Firmware: qemu.SecureBoot})
	vm.WaitConsole(t, "imgbuild: Waiting: ")
	plugged := vm.Uptime()
	vm.Plug(t, stick)
	vm.WaitReady(t)
	t.Logf("worker, ISO on a stick, Secure Boot: waiting after %v, Ready %v after the join stick went in", plugged, vm.Uptime()-plugged)
	node := api.WaitNode(t, "till-3", kube.Ready, kube.Labelled(map[string]string{
		"from-blueprint": "yes", "from-stick": "yes", "imgbuild/role": "worker", "imgbuild/version": "1.2.3",
		"hardware.imgbuild/vendor": qemu.Vendor, "hardware.imgbuild/model": qemu.Model, "hardware.imgbuild/cpus": "2",
		"hardware.imgbuild/disks": "1", "hardware.imgbuild/tpm": "none",
	}))
	t.Logf("labels: %v", node.Labels)
	if len(node.Spec.Taints) == 0 || node.Spec.Taints[0].Key != "shop" {
		t.Errorf("the taints are %v", node.Spec.Taints)
	}
	api.RunPod(t, "till-3")

	shell := key.Login(t, lan, "clerk", addressOf(t, node))
	shell.Expect(t, secureBootEnforced)
	block, _ := pem.Decode(ca)
	caLine := strings.Split(string(pem.EncodeToMemory(block)), "\n")[2]
	shell.Expect(t, map[string]string{
		"id":                           `uid=1500\(clerk\) .*\(wheel\).*2000\(staff2\).*`,
		"pwd; stat -c %U .":            "/var/home/clerk\nclerk",
		"sudo grep ^clerk /etc/shadow": `clerk:\$2.*`,
		"sudo ctr -n k8s.io images ls name==example.com/till:1": ".*pinned=pinned.*",
		"jq -n 1+1":                         "2",
		"cat /proc/cmdline":                 `.* "shop.motto=a \$root; reboot" shop.plain .*`,
		"date -d 2030-01-01 +%Z":            "CET",
		"cat /run/shop":                     "open",
		"systemctl is-enabled fstrim.timer": "masked",
		"stat -c '%a %U %G' /etc/shop/keys /etc/shop/keys/*":                         "750 root staff2\n600 clerk root",
		"sudo nft list table inet imgbuild":                                          ".*policy drop.*tcp dport 8080 accept.*udp dport 30000-30010 accept.*",
		"grep -cF " + caLine + " /etc/ssl/certs/ca-certificates.crt":                 "1",
		"systemctl is-system-running --wait; systemctl --failed --plain --no-legend": "running",
	})

	vm.PowerOff()
	if digestOf(t, disk) != diskBefore || digestOf(t, stick) != stickBefore {
		t.Error("the live system wrote to the disk or to the join stick")
	}
}

// containerArchive returns a file such as "docker save" writes.
func containerArchive(t *testing.T) string {
	t.Helper()
	layer, err := random.Layer(1024, types.DockerLayer)
	must(t, err)
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: "amd64", RootFS: v1.RootFS{Type: "layers"}})
	must(t, err)
	image, err = mutate.AppendLayers(image, layer)
	must(t, err)
	path := filepath.Join(t.TempDir(), "till.tar")
	must(t, tarball.WriteToFile(path, name.MustParseReference("example.com/till:1"), image))
	return path
}

const (
	embeddedButane = `
variant: fcos
version: 1.5.0
ignition:
  security: {tls: {certificate_authorities: [{inline: %q}]}}
storage:
  files:
    - {path: /etc/embedded, contents: {source: %q}}
    - {path: /etc/contested, contents: {inline: embedded}}
`
	// outsideConfig writes a file of its own, and one that the embedded config writes too.
	outsideConfig = `{"ignition": {"version": "3.4.0"}, "storage": {"files": [
		{"path": "/etc/%[1]s", "contents": {"source": "data:,%[1]s"}},
		{"path": "/etc/contested", "contents": {"source": "data:,%[1]s"}}]}}`
)

// One live guest, with a static address and no DHCP. The embedded config applies beneath one on a config
// drive and one at ignition.config.url, whose server only the embedded CA vouches for.
func TestLiveWorkerInOneGigabyte(t *testing.T) {
	const address = "192.168.77.20"
	lan, key := testnet.New(t), qemu.NewKey(t)
	cluster, api := startNamespaceCluster(t, lan)
	url, ca := lan.ServeTLS(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/config.ign" {
			fmt.Fprintf(w, outsideConfig, "url")
		} else {
			fmt.Fprint(w, "remote")
		}
	}))
	iso := need.Build(t, "worker", "iso", "--cluster", cluster, "--ssh-key", key.File, "--address", address+testnet.PrefixLength, "--gateway", testnet.Host,
		"--blueprint", writeTemp(t, "url.toml", fmt.Sprintf("[customizations.kernel]\nappend = \"ignition.config.url=%s/config.ign\"\n", url)),
		"--butane", writeTemp(t, "embedded.bu", fmt.Sprintf(embeddedButane, ca, url+"/file")))
	drive := qemu.Volume(t, qemu.ISO9660, "config-2", map[string][]byte{"openstack/latest/user_data": fmt.Appendf(nil, outsideConfig, "drive")})

	vm := qemu.Start(t, lan, qemu.Machine{CDROM: iso, ConfigDrive: drive, MemoryMiB: 1024}.WithoutBootLoader(t, iso))
	name := vm.WaitReady(t)
	t.Logf("worker, live ISO, 1 GB: power-on to Ready in %v", vm.Uptime())
	shell := key.Login(t, lan, "root", address)
	t.Run("outside configs apply over the embedded one", func(t *testing.T) {
		shell.Expect(t, map[string]string{
			"cd /etc; paste embedded drive url contested": "remote\tdrive\turl\turl",
			"ip -4 route show default":                    "default via " + testnet.Host + " .*",
		})
	})
	t.Run("its pods fit into memory", func(t *testing.T) { testPodsFit(t, api, name, shell) })
}

// The ISO as a USB stick on BIOS, with a config that fails at the last stage.
func TestFailingIgnitionShowsTheCauseAndNoSecret(t *testing.T) {
	const secret = "hunter2hunter2"
	lan := testnet.New(t)
	config := writeTemp(t, "bad.ign", `{"ignition": {"version": "3.4.0"}, "storage": {"files": [
		{"path": "/etc/token", "contents": {"source": "data:,`+secret+`"}},
		{"path": "/etc/hosts", "contents": {"source": "data:,`+secret+`"}}]}}`)
	verbose := writeTemp(t, "verbose.toml", "[customizations.kernel]\nappend = \"console=ttyS0 systemd.journald.forward_to_console=1\"\n")
	vm := qemu.Start(t, lan, qemu.Machine{Stick: need.Build(t, "worker", "iso", "--blueprint", verbose), FirmwareConfig: config})

	vm.WaitConsole(t, `imgbuild: boot failed.*the files stage of Ignition failed: .*/etc/hosts.*exists(?s:.*)Restarting system`)
	if console := vm.Console(); strings.Contains(console, secret) {
		t.Errorf("the console or the journal shows the config:\n%s", console)
	}
}

// On a live system the container images and all that pods write are in memory too.
func testPodsFit(t *testing.T, api *kube.Client, name string, shell qemu.Shell) {
	api.RunPod(t, name)
	need.Eventually(t, qemu.Timeout, "the node's own pods", func() error {
		var pods corev1.PodList
		err := api.Get("/api/v1/namespaces/kube-system/pods?fieldSelector=spec.nodeName="+name, &pods)
		if err == nil && (len(pods.Items) < 2 || slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return pod.Status.Phase != corev1.PodRunning })) {
			err = fmt.Errorf("not all of its %d pods run", len(pods.Items))
		}
		return err
	})
	node := api.WaitNode(t, name, kube.Ready)
	for _, condition := range node.Status.Conditions {
		if condition.Type != corev1.NodeReady && condition.Status == corev1.ConditionTrue {
			t.Errorf("it has %s", condition.Type)
		}
	}
	shell.Expect(t, healthySystem)
	shell.Expect(t, map[string]string{"grep oom_kill /proc/vmstat": "oom_kill 0"})
	t.Log(shell.Run(t, "free -m; df -m /var"))
}
