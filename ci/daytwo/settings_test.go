//go:build integration && e2e

package daytwo

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/qemu"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/sys/netns"
)

const threeWorkers = "name,address,pool\nw1,192.168.77.21/24,\nw2,192.168.77.22/24,\nw3,192.168.77.23/24,tills\n"

// A node in a namespace may set only the sysctls of its network.
const somaxconn = "sysctl net.core.somaxconn"

func TestSettingsReachRunningNodes(t *testing.T) {
	s := newSite(t, threeWorkers)
	s.configure(t, "[pools.tills]")
	s.start(t, "cp", "w1", "w2", "w3")
	original := s.nodes["w1"].Run(t, strings.Fields(somaxconn)...)
	ana, ben := qemu.NewKey(t), qemu.NewKey(t)
	s.put(t, "ana.pub", ana.Public+"\r\n")
	const servers = "dns = ['192.168.77.53']\nntp = ['192.168.77.123']\n"

	chapter(t, "keys, servers and sysctls come", func(t *testing.T) {
		s.wantLogins(t, ana)
		s.configure(t, fmt.Sprintf("[nodes]\nssh_keys = ['ana.pub']\n%ssysctl.net.core.somaxconn = 5000\n"+
			"[pools.tills]\nssh_keys = [%q]\nsysctl.net.core.somaxconn = 6000", servers, ben.Public))
		s.run(t, true, "cluster apply", "in force on cp, w1, w2, w3")
		s.wantLogins(t, ana, "cp", "w1", "w2", "w3")
		s.wantLogins(t, ben, "w3")
		s.expect(t, "w1", somaxconn, "= 5000")
		s.expect(t, "w3", somaxconn, "= 6000")
		s.expect(t, "w1", "grep nameserver /run/systemd/resolve/resolv.conf", "192.168.77.53")
		s.expect(t, "w1", "systemd-analyze cat-config systemd/timesyncd.conf", "NTP=192.168.77.123")
		s.await(t, "cluster status", `(?s)(Ready[^\n]* current\n.*){4}`)
	})
	chapter(t, "one node takes a wrong change back, and no other gets it", func(t *testing.T) {
		s.configure(t, "[nodes]\nssh_keys = ['ana.pub']\nsysctl.net.core.somaxconn = 7000\nsysctl.net.core.unheard_of = 1\n[pools.tills]")
		s.run(t, false, "cluster apply", "w1", "no sysctl net.core.unheard_of", "Held back from cp, w2, w3")
		if status := s.run(t, true, "cluster status"); strings.Count(status, " rolled-back\n") != 1 || strings.Count(status, " waiting\n") != 3 {
			t.Error("want one node that has rolled back, and three that wait")
		}
		s.expect(t, "w1", somaxconn, "= 5000")
		s.expect(t, "w2", somaxconn, "= 5000")
		s.wantLogins(t, ben) // A key goes without waiting for a turn.
	})
	chapter(t, "they outlast a power cut, and wait for a node that is off", func(t *testing.T) {
		s.configure(t, "[nodes]\nssh_keys = ['ana.pub']\nsysctl.net.core.somaxconn = 7000\n[pools.tills]")
		s.run(t, true, "cluster apply", "in force on cp, w1, w2, w3")
		s.nodes["w2"].PowerCut(t)
		s.await(t, "cluster status", `w2 +NotReady`)
		s.configure(t, "[pools.tills]")
		s.run(t, true, "cluster apply", "in force on cp, w1, w3", "Not confirmed by w2")
		s.expect(t, "w1", somaxconn, original)
	})
	s.nodes["w2"].SetCutOff(t, true)
	s.nodes["w2"].PowerOn(t)
	s.expect(t, "w2", somaxconn, "= 7000")
	s.nodes["w2"].SetCutOff(t, false)
	s.expect(t, "w2", somaxconn, original)
	s.wantLogins(t, ana)
}

// wantLogins needs sshd to let the key in on just those nodes.
func (s *site) wantLogins(t *testing.T, key qemu.Key, names ...string) {
	t.Helper()
	for name := range s.nodes {
		address := kubeclient.InternalIP(s.api.WaitNode(t, name))
		need.Eventually(t, timeout, "sshd on "+name, func() error {
			_, err := key.TryLogin(t, s.lan, "root", address)
			if slices.Contains(names, name) {
				return err
			}
			if err == nil || !strings.Contains(err.Error(), "unable to authenticate") {
				return fmt.Errorf("it does not refuse the key (%w)", err)
			}
			return nil
		})
	}
}

func TestAWrongGatewayIsTakenBack(t *testing.T) {
	row := func(gateway string) string { return "name,address,gateway\nbox,192.168.78.21/24," + gateway + "\n" }
	s := newSite(t, row(otherHost))
	s.ip(t, "address add "+otherHost+"/24")
	s.ip(t, "address add 192.168.78.2/24")
	// The worker reaches the API only through its router, which is the test.
	need.Output(t, s.lan.Command(t.Context(), "sysctl", "net.ipv4.ip_forward=1", "net.ipv4.conf.all.send_redirects=0", "net.ipv4.conf."+netns.BridgeName+".send_redirects=0"))
	s.start(t, "cp")
	disk := need.Build(t, "worker", "qcow2", "--cluster", s.dir, "--name=box", "--address=192.168.78.21/24", "--gateway="+otherHost)
	vm := qemu.Start(t, s.lan, qemu.Machine{Disk: disk})
	vm.WaitReady(t)
	s.api.Timeout = qemu.Timeout
	before := s.api.WaitNode(t, "box", kube.Ready, hasTakenItsOrder)

	s.put(t, "inventory.csv", row("192.168.78.99"))
	s.run(t, false, "cluster apply", "box", "rolled back", "cut the node off from the API server")
	vm.WaitConsole(t, "Settings: going back")
	if after := s.api.WaitNode(t, "box", kube.Ready); after.Status.NodeInfo.BootID != before.Status.NodeInfo.BootID {
		t.Error("it has rebooted")
	}

	key := qemu.NewKey(t)
	s.put(t, "inventory.csv", row("192.168.78.2"))
	s.configure(t, fmt.Sprintf("[pools.worker]\nssh_keys = [%q]\ndns = ['192.168.78.53']\nntp = ['192.168.78.123']\nsysctl.vm.max_map_count = 1234567", key.Public))
	s.run(t, true, "cluster apply", "in force on box")
	check := func() {
		key.Login(t, s.lan, "root", "192.168.78.21").Expect(t, map[string]string{
			"ip route show default":                            `default via 192.168.78.2 [^\n]*`,
			"sysctl -n vm.max_map_count":                       "1234567",
			"grep nameserver /run/systemd/resolve/resolv.conf": "nameserver 192.168.78.53",
			"timedatectl show-timesync -P SystemNTPServers":    "192.168.78.123",
		})
	}
	check()
	s.run(t, true, "nodes reboot box --yes --timeout=25m", "has rebooted")
	s.api.WaitNode(t, "box", kube.Ready, kube.RebootedSince(before))
	check()
	s.run(t, true, "nodes logs box --unit kernel --lines 2000", "Linux version")
	s.run(t, true, "nodes shutdown box --yes")
	vm.WaitConsole(t, "Power down")
}
