//go:build integration && e2e

package builder

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/osimage/distro"
	"imgbuild/internal/osimage/netconf"
	"imgbuild/internal/testutil/testneed"
	"imgbuild/pkg/nodeconfig"
)

// storagePackages make names, keys and accounts while they are installed. The tests share this list, and so its stage.
const storagePackages = `packages = [
  {name = "open-iscsi"}, {name = "nvme-cli"}, {name = "ssl-cert"}, {name = "chrony"}, {name = "nfs-common"}, {name = "cron"},
]
`

var withoutAgent = nsnode.Options{Masked: []string{"imgbuild-firstboot.service", "containerd.service"}}

func writeButane(t *testing.T, body string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "site.bu")
	must(t, os.WriteFile(path, []byte("variant: fcos\nversion: 1.6.0\n"+body), 0o644))
	return path
}

func expect(t *testing.T, node *nsnode.Node, line, phrase string) {
	t.Helper()
	(&kube.Client{Timeout: timeout}).Expect(t, node.Shell, line, phrase)
}

func waitBooted(t *testing.T, node *nsnode.Node) {
	t.Helper()
	expect(t, node, "systemctl is-active sysinit.target", "active")
}

func TestEachNodeMakesItsOwnNamesAndKeysOnce(t *testing.T) {
	lan := testnet.New(t)
	lan.StartDHCP(t, testnet.DHCP{Config: "dhcp-option=option:ntp-server," + testnet.Host + "\n"})
	blueprint := writeBlueprint(t, storagePackages+"customizations.services.enabled = ['chronyd']\n")
	image := nsnode.Build(t, "worker", "--blueprint", blueprint)
	one, other := nsnode.Start(t, lan, image, withoutAgent), nsnode.Start(t, lan, image, withoutAgent)
	waitBooted(t, one)
	waitBooted(t, other)
	// systemd breaks a cycle by leaving out one of its units, and not always the same.
	if said, _ := one.Shell("systemd-analyze verify --man=no --generators=yes default.target"); strings.Contains(said, "ordering cycle") {
		t.Errorf("the order of the units has a cycle:\n%s", said)
	}
	made := map[string]string{}
	for path, want := range map[string]string{
		"/etc/iscsi/initiatorname.iscsi": "InitiatorName=iqn.", "/etc/nvme/hostid": "-", "/etc/nvme/hostnqn": "nqn.",
		"/etc/ssl/private/ssl-cert-snakeoil.key": "PRIVATE KEY", "/etc/ssl/certs/ssl-cert-snakeoil.pem": "CERTIFICATE",
	} {
		wantNone(t, one.Path("/usr"), path)
		made[path] = string(one.ReadFile(t, path))
		if !strings.Contains(made[path], want) || made[path] == string(other.ReadFile(t, path)) {
			t.Errorf("%s is malformed, or the same on two nodes", path)
		}
	}
	one.PowerCut(t)
	one.PowerOn(t)
	waitBooted(t, one)
	for path, before := range made {
		if string(one.ReadFile(t, path)) != before {
			t.Errorf("%s has changed at a reboot", path)
		}
	}

	t.Run("chrony keeps the time", func(t *testing.T) {
		wantNone(t, one.Path("/usr"), "/lib/systemd/systemd-timesyncd")
		expect(t, one, "systemctl is-enabled chrony", "enabled")
		expect(t, one, "cat /run/chrony-dhcp/networkd.sources", "server "+testnet.Host+" iburst")
		// A node in namespaces may not set the clock.
		expect(t, one, "chronyd -x; chronyc -n sources", testnet.Host)
	})
}

// startDNS serves api.corp.local and www.corp.example, and denies all other names.
func startDNS(t *testing.T, lan *testnet.Net) {
	t.Helper()
	testneed.Programs(t, "dnsmasq")
	server := lan.Command(t.Context(), "dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--local=/#/",
		"--listen-address="+testnet.Host, "--bind-interfaces", "--host-record=api.corp.local,192.0.2.7", "--host-record=www.corp.example,192.0.2.8")
	must(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() }) // The context has ended by then.
}

func TestNodeResolvesDotLocalAndKnowsLegacyTimeZones(t *testing.T) {
	lan := testnet.New(t)
	lan.StartDHCP(t, testnet.DHCP{Config: "dhcp-option=option:dns-server," + testnet.Host + "\n"})
	startDNS(t, lan)
	image := nsnode.Build(t, "worker")
	wantNames := func(t *testing.T, node *nsnode.Node) {
		expect(t, node, "getent ahostsv4 www.corp.example", "192.0.2.8")
		expect(t, node, "getent ahostsv4 api.corp.local", "192.0.2.7")
		expect(t, node, "cat /run/systemd/resolve/resolv.conf", "nameserver "+testnet.Host) // Pods get this file.
	}
	node := nsnode.Start(t, lan, image, withoutAgent)
	t.Run("with DHCP", func(t *testing.T) { wantNames(t, node) })
	t.Run("UTC by default", func(t *testing.T) { expect(t, node, "readlink -e /etc/localtime", "UTC") })
	t.Run("with a static address and a search domain", func(t *testing.T) {
		static := nsnode.Start(t, lan, image, withoutAgent)
		waitBooted(t, static)
		// The initramfs would write this file.
		network := nodeconfig.Network{Address: "192.168.77.31/24", Interface: "eth0", DNS: []string{testnet.Host}, Search: []string{"corp.example"}}
		_, err := netconf.Write(static.Path("/"), distro.Of(distro.Debian), network, nil)
		must(t, err)
		expect(t, static, "networkctl reload && ip -brief address show eth0", "192.168.77.31/")
		wantNames(t, static)
		expect(t, static, "getent ahostsv4 www", "192.0.2.8")
	})
	t.Run("with a network file and a time zone from Butane", func(t *testing.T) {
		custom := nsnode.Start(t, lan, image.Personalize(t, "--butane", writeButane(t, `storage:
  links: [{path: /etc/localtime, target: ../usr/share/zoneinfo/US/Eastern}]
  files:
    - path: /etc/systemd/network/20-site.network
      contents: {inline: "[Match]\nName=eth0\n[Network]\nAddress=192.168.77.32/24\nDNS=`+testnet.Host+`\n"}
`)), withoutAgent)
		expect(t, custom, "date --date=@0 +%Z", "EST")
		expect(t, custom, "ip -brief address show eth0", "192.168.77.32/")
		wantNames(t, custom)
	})
	t.Run("mDNS beside a name server", func(t *testing.T) { testMDNS(t, lan, node) })
}
