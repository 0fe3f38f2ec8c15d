//go:build integration

package vm

import (
	"testing"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/qemu"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/kube/kubeclient"
)

func TestWorkerISOJoinsByLateStick(t *testing.T) {
	lan := testnet.New(t)
	lan.StartDHCP(t, testnet.DHCP{Router: true})
	cluster := need.Cluster(t, "192.168.77.10")
	// With the fleet key, it would not wait for the stick.
	key := qemu.NewKey(t)
	iso := need.Build(t, "worker", "iso", "--cluster", need.Checkout(t, cluster), "--label", "from=flag",
		"--ssh-key", key.File, "--butane", "testdata/sysctl.bu")
	nsnode.Start(t, lan, nsnode.Build(t, "controlplane", "--cluster", cluster), nsnode.Options{})
	api := kube.Open(t, lan, cluster)
	api.WaitFounded(t)
	api.Timeout = qemu.Timeout

	worker := qemu.Start(t, lan, qemu.Machine{CDROM: iso})
	worker.WaitConsole(t, "imgbuild: Waiting: .*imgbuild nodes approve")
	worker.Plug(t, qemu.Volume(t, qemu.FAT, "JOIN", map[string][]byte{
		"KubeConfig.txt": api.Token(t),
		"node.toml":      []byte("[labels]\r\nshop = \"berlin\"\r\n"),
	}))
	name := worker.WaitReady(t)
	t.Logf("power-on to Ready: %v", worker.Uptime())

	node := api.WaitNode(t, name, kube.Ready, kube.Labelled(map[string]string{
		"from": "flag", "shop": "berlin", "imgbuild/role": "worker", "hardware.imgbuild/model": qemu.Model,
	}))
	api.RunPod(t, name)

	t.Run("defaults that need a real kernel", func(t *testing.T) {
		const pods = "for pid in $(pgrep -x pause); do "
		key.Login(t, lan, "root", kubeclient.InternalIP(node)).Expect(t, map[string]string{
			// The sandbox has no profile, and the pod's container has containerd's.
			pods + "cat /proc/$pid/attr/current; done":                              `.*cri-containerd.apparmor.d \(enforce\).*`,
			pods + "grep 'open files' /proc/$pid/limits; done | sort -u":            `Max open files +1048576 +1048576 +files`,
			"sysctl -n net.netfilter.nf_conntrack_max":                              "123456",
			"sysctl -n fs.inotify.max_user_instances vm.max_map_count":              "9000\n2000000",
			"sysctl -n fs.protected_symlinks net.ipv4.ip_forward":                   "1\n1",
			"systemd-inhibit --list --no-legend --mode=delay":                       "kubelet .*shutdown.*",
			"systemctl list-units --failed --no-legend; readlink -e /etc/localtime": ".usr.share.zoneinfo.*UTC",
		})
	})
}
