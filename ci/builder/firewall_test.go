//go:build e2e

package builder

import (
	"context"
	"fmt"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/osimage/distro"
	"imgbuild/internal/osimage/netconf"
	"imgbuild/pkg/nodeconfig"
)

const (
	firewallTable = "[customizations.firewall]\nports = ['7001:tcp']\n"
	virtualIP     = "192.168.77.10"
	timeout       = 3 * time.Minute
)

// Three control planes on a port of their own and a worker, each behind a blueprint's firewall.
func TestClusterBehindFirewalls(t *testing.T) {
	lan, dir := testnet.New(t), need.Cluster(t, virtualIP+":8443")
	lan.StartDHCP(t, testnet.DHCP{})
	inventory := "serial,name,role,address\n"
	for i := 1; i <= 3; i++ {
		inventory += fmt.Sprintf("SERIAL%[1]d,cp%[1]d,controlplane,192.168.77.1%[1]d/24\n", i)
	}
	must(t, os.WriteFile(filepath.Join(dir, "inventory.csv"), []byte(inventory), 0o644))
	image := nsnode.Build(t, "controlplane", "--cluster", dir, "--blueprint", writeBlueprint(t, firewallTable))
	var planes []*nsnode.Node
	for i := 1; i <= 3; i++ {
		planes = append(planes, nsnode.Start(t, lan, image, nsnode.Options{Serial: fmt.Sprint("SERIAL", i)}))
	}
	blueprint := writeBlueprint(t, firewallTable+containersOfEachKind(t))
	worker := nsnode.Start(t, lan, nsnode.Build(t, "worker", "--cluster", dir, "--name", "w1", "--blueprint", blueprint), nsnode.Options{})
	api := kube.Open(t, lan, dir)
	api.Timeout = 2 * timeout
	for _, node := range []string{"cp1", "cp2", "cp3", "w1"} {
		api.WaitNode(t, node, kube.Ready)
	}
	api.Timeout = timeout

	t.Run("one holds the virtual IP", func(t *testing.T) {
		need.Eventually(t, timeout, "VRRP to settle", func() error {
			var addresses string
			for _, plane := range planes {
				addresses += plane.Run(t, "ip", "-brief", "address", "show", "eth0")
			}
			if strings.Count(addresses, virtualIP+"/") != 1 {
				return fmt.Errorf("they hold\n%s", addresses)
			}
			return nil
		})
	})
	t.Run("the pod network", func(t *testing.T) {
		probe := api.CheckNetwork(t, planes[0].Shell, kube.Machine{Name: "w1", Shell: worker.Shell}, kube.Machine{Name: "cp2", Shell: planes[1].Shell})
		address := kubeclient.InternalIP(api.WaitNode(t, "w1"))
		for _, port := range []string{"7001", "7002"} {
			worker.Run(t, "systemd-run", "systemd-socket-activate", "--listen="+port, "--accept", "--inetd", "/usr/bin/echo", "hello")
		}
		read := func(port string) string { return "timeout 3 bash -c 'cat </dev/tcp/" + address + "/" + port + "'" }
		api.Expect(t, probe.Shell, read("7002"), "hello")
		api.Expect(t, planes[0].Shell, read("7001"), "hello")
		if output, err := planes[0].Shell(read("7002")); err == nil {
			t.Errorf("a port that nobody opened says %q", output)
		}
	})
	t.Run("the blueprint's containers are pinned", func(t *testing.T) {
		for _, kind := range []string{"pulled", "layout", "saved"} {
			api.Expect(t, worker.Shell, "ctr --namespace k8s.io images list name==example.com/"+kind+":1", "io.cri-containerd.pinned=pinned")
		}
	})
	t.Run("mDNS", func(t *testing.T) { testMDNS(t, lan, worker) })
}

// containersOfEachKind returns tables for an image in a registry, a layout and an archive.
func containersOfEachKind(t *testing.T) string {
	t.Helper()
	server := httptest.NewServer(registry.New())
	t.Cleanup(server.Close)
	tag, err := name.NewTag(server.Listener.Addr().String() + "/pulled:1")
	must(t, err)
	must(t, remote.Write(tag, newImage(t)))
	folder, err := layout.Write(t.TempDir(), empty.Index)
	must(t, err)
	must(t, folder.AppendImage(newImage(t)))
	return containerTable(tag.String(), "example.com/pulled:1") + containerTable("oci:"+string(folder), "example.com/layout:1") +
		containerTable(savedImage(t), "example.com/saved:1")
}

// testMDNS asks a node's stub resolver, as a Go program does, with DHCP and with a static address.
func testMDNS(t *testing.T, lan *testnet.Net, node *nsnode.Node) {
	printer := nsnode.Start(t, lan, nsnode.Build(t, "worker"), nsnode.Options{Masked: []string{"imgbuild-firstboot.service"}})
	wait := &kube.Client{Timeout: timeout}
	wait.Expect(t, printer.Shell, `hostname printer && mkdir -p /run/systemd/resolved.conf.d /run/systemd/network/80-imgbuild-dhcp.network.d &&
		printf '[Resolve]\nMulticastDNS=yes\n' >/run/systemd/resolved.conf.d/mdns.conf &&
		printf '[Network]\nMulticastDNS=yes\n' >/run/systemd/network/80-imgbuild-dhcp.network.d/mdns.conf &&
		networkctl reload && systemctl restart systemd-resolved`, "")
	stub := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return node.Network().DialContext(ctx, network, "127.0.0.53:53")
	}}
	lookUp := func() error {
		// While it starts, resolved may take its own announcement for a conflict, and go on as printer2.
		published := printer.Run(t, "busctl", "get-property", "org.freedesktop.resolve1", "/org/freedesktop/resolve1",
			"org.freedesktop.resolve1.Manager", "LLMNRHostname")
		found, err := stub.LookupIP(t.Context(), "ip4", regexp.MustCompile(`printer\d*`).FindString(published)+".local.")
		if own := printer.Run(t, "ip", "-brief", "address"); err == nil && !strings.Contains(own, found[0].String()+"/") {
			err = fmt.Errorf("got %v, and it has\n%s", found, own)
		}
		return err
	}
	need.Eventually(t, timeout, "printer.local with DHCP", lookUp)

	// A node in namespaces has no initramfs, which would write these files.
	_, err := netconf.Write(node.Path("/"), distro.Of(distro.Debian), nodeconfig.Network{Interface: "eth0", Address: "192.168.77.30/24"}, nil)
	must(t, err)
	wait.Expect(t, node.Shell, "networkctl reload && ip -brief address show eth0", "192.168.77.30/")
	node.Run(t, "systemctl", "restart", "systemd-resolved")
	need.Eventually(t, timeout, "printer.local with a static address", lookUp)
}
