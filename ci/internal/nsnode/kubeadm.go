//go:build integration

package nsnode

import (
	"bytes"
	"embed"
	"path/filepath"
	"testing"
	"text/template"

	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/testutil/testneed"
	"imgbuild/pkg/nodeconfig"
)

// The DNS settings of a StartKubeadm cluster, which are not the defaults of anything.
const (
	KubeadmDNSServer = "172.30.0.53"
	KubeadmDNSDomain = "stock.example"
)

//go:embed kubeadm
var kubeadmFiles embed.FS

// StartKubeadm founds a stock cluster: it runs a plain "kubeadm init" on a controlplane
// image that was built without --cluster, with the agent masked. The cluster has no pod
// network. address is a free one of the LAN. It returns the node and its admin kubeconfig.
func StartKubeadm(t testing.TB, lan *testnet.Net, image Image, address string) (*Node, []byte) {
	t.Helper()
	n := Start(t, lan, image, Options{Masked: []string{"imgbuild-firstboot.service"}})
	n.Run(t, "systemctl", "start", "containerd", "systemd-networkd")
	description, err := nodeconfig.ParseImage(n.ReadFile(t, nodeconfig.ImagePath))
	testneed.Must(t, err)
	for _, container := range description.Containers {
		n.Run(t, "ctr", "--namespace=k8s.io", "images", "import", filepath.Join(nodeconfig.ContainerDir, container.File))
	}

	values := struct {
		nodeconfig.Image
		Address, DNSServer, DNSDomain string
	}{description, address, KubeadmDNSServer, KubeadmDNSDomain}
	templates := template.Must(template.ParseFS(kubeadmFiles, "kubeadm/*"))
	for name, path := range map[string]string{
		"init.yaml":    "/run/init.yaml",
		"kubelet.conf": "/etc/systemd/system/kubelet.service.d/kubeadm.conf",
		"eth0.network": "/etc/systemd/network/10-eth0.network",
	} {
		var text bytes.Buffer
		testneed.Must(t, templates.ExecuteTemplate(&text, name, values))
		n.WriteFile(t, path, text.Bytes())
	}
	n.Run(t, "systemctl", "restart", "systemd-networkd")
	n.Run(t, "/usr/lib/systemd/systemd-networkd-wait-online", "--interface=eth0:routable")
	n.Run(t, "kubeadm", "init", "--config=/run/init.yaml", "--skip-token-print")
	return n, n.ReadFile(t, "/etc/kubernetes/admin.conf")
}
