//go:build e2e

package bench

import (
	"fmt"
	"testing"
	"time"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/qemu"
)

// Both workers have Secure Boot and a TPM. They have joined before the rounds, and take turns.
func BenchmarkSealedLaterBoot(b *testing.B) {
	lan, cluster := newLAN(b), need.Cluster(b, endpoint)
	machines := map[string]qemu.Machine{
		"sealed": {Firmware: qemu.SetupMode, Board: qemu.NewBoard(b), Disk: need.Build(b, "worker", "raw", "--cluster", cluster, "--name", "sealed", "--sealed")},
		"plain":  {Firmware: qemu.SecureBoot, Board: qemu.NewBoard(b), Disk: need.Build(b, "worker", "raw", "--cluster", cluster, "--name", "plain")},
	}
	nsnode.Start(b, lan, nsnode.Build(b, "controlplane", "--cluster", cluster), nsnode.Options{})
	api := kube.Open(b, lan, cluster)
	api.WaitFounded(b)
	api.Timeout = qemu.Timeout
	vms := map[string]*qemu.VM{}
	for name, machine := range machines {
		vms[name] = qemu.Start(b, lan, machine)
		api.WaitNode(b, name, kube.Ready)
		time.Sleep(40 * time.Second) // The guest writes its cache to the disk.
		vms[name].PowerOff()
	}
	var sealed, plain samples
	boot := func(times *samples, name string) {
		before := api.WaitNode(b, name)
		times.time(func() {
			vms[name].PowerOn(b)
			api.WaitNode(b, name, kube.RebootedSince(before), kube.Ready)
		})
		fmt.Printf("%8v  %s is Ready\n", vms[name].Uptime(), name)
		vms[name].PowerOff()
	}
	for b.Loop() {
		boot(&sealed, "sealed")
		boot(&plain, "plain")
	}
	compare("a later boot to Ready, sealed worker", "s", sealed, plain, "a plain worker", 1.2)
}
