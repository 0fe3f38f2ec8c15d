//go:build integration

package vm

import (
	"testing"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/qemu"
	"imgbuild/ci/internal/testnet"
)

func TestWorkerISOJoinsByLateStick(t *testing.T) {
	lan := testnet.New(t)
	lan.StartDHCP(t, testnet.DHCP{Router: true})
	cluster := need.Cluster(t, "192.168.77.10")
	// With the fleet key, it would not wait for the stick.
	iso := need.Build(t, "worker", "iso", "--cluster", need.Checkout(t, cluster), "--label", "from=flag")
	nsnode.Start(t, lan, nsnode.Build(t, "controlplane", "--cluster", cluster), nsnode.Options{})
	api := kube.Open(t, lan, cluster)
	api.WaitFounded(t)
	api.Patience = qemu.Patience

	worker := qemu.Start(t, lan, qemu.Machine{CDROM: iso})
	worker.WaitConsole(t, "imgbuild: Waiting: .*imgbuild nodes approve")
	worker.Plug(t, qemu.Volume(t, qemu.FAT, "JOIN", map[string][]byte{
		"KubeConfig.txt": api.Token(t),
		"node.toml":      []byte("[labels]\r\nshop = \"berlin\"\r\n"),
	}))
	name := worker.WaitReady(t)
	t.Logf("power-on to Ready: %v", worker.Uptime())

	api.WaitNode(t, name, kube.Ready, kube.Labelled(map[string]string{
		"from": "flag", "shop": "berlin", "imgbuild/role": "worker", "hardware.imgbuild/model": qemu.Model,
	}))
	api.RunPod(t, name)
}
