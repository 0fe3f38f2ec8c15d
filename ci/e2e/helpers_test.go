//go:build e2e

package e2e

import (
	"crypto/sha256"
	"os"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/qemu"
	"imgbuild/ci/internal/testnet"
)

const endpoint = "192.168.77.10"

// healthySystem holds on every node that has finished booting.
var healthySystem = map[string]string{
	"systemctl is-system-running --wait; systemctl --failed --plain --no-legend": "running",
	"touch /usr/bin/intruder":      ".*Read-only file system",
	"touch /sysroot/intruder":      ".*Read-only file system",
	"touch /etc/mine /var/mine":    "",
	"findmnt -no PROPAGATION /var": "shared.*",
	"grep '^root:' /etc/shadow":    `root:\*:.*`,
	"ls /run/imgbuild/ignition":    ".*No such file or directory",
}

// secureBootEnforced reads the firmware's word, and the kernel's reaction to it.
var secureBootEnforced = map[string]string{
	"od -An -tu1 -j4 /sys/firmware/efi/efivars/SecureBoot-8be4df61-*": "1",
	"cat /sys/kernel/security/lockdown":                               `none \[integrity\].*`,
}

var bootedFromBIOS = map[string]string{"ls /sys/firmware/efi": ".*No such file or directory"}

func newLAN(t *testing.T) *testnet.Net {
	t.Helper()
	lan := testnet.New(t)
	lan.StartDHCP(t, testnet.DHCP{Router: true})
	return lan
}

// startNamespaceCluster founds a cluster that costs next to nothing beside a VM.
func startNamespaceCluster(t *testing.T, lan *testnet.Net) (dir string, api *kube.Client) {
	t.Helper()
	dir = need.Cluster(t, endpoint)
	nsnode.Start(t, lan, nsnode.Build(t, "controlplane", "--cluster", dir), nsnode.Options{})
	api = kube.Open(t, lan, dir)
	api.WaitFounded(t)
	api.Timeout = qemu.Timeout
	return dir, api
}

func addressOf(t *testing.T, node corev1.Node) string {
	t.Helper()
	for _, address := range node.Status.Addresses {
		if address.Type == corev1.NodeInternalIP {
			return address.Address
		}
	}
	t.Fatalf("%s has no address", node.Name)
	return ""
}

func writeTemp(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

func digestOf(t *testing.T, path string) [sha256.Size]byte {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return sha256.Sum256(data)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
