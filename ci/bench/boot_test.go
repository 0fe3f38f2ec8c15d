//go:build e2e

package bench

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/qemu"
	"imgbuild/ci/internal/testnet"
	"imgbuild/pkg/nodeconfig"
)

const guestName = "box"

// plainDebian is a guest with Debian's own kernel and initramfs, and the programs and container
// images of one of our roles. QEMU loads its kernel, which spares it a boot loader.
type plainDebian struct {
	root, ours string
	image      nodeconfig.Image
}

func newPlainDebian(b *testing.B, role string) plainDebian {
	b.Helper()
	dir := b.TempDir()
	run(b, "cp", "--archive",
		need.DebianRoot(b, "guest", "linux-image-amd64", "systemd-sysv", "systemd-resolved", "systemd-timesyncd", "udev", "dbus", "procps", "mount",
			"openssh-server", "sudo", "containerd", "containernetworking-plugins", "iptables", "conntrack", "iproute2", "ethtool"), dir+"/root")
	withKubeadm := write(b, dir+"/kubeadm.toml", "[kubernetes]\nkubeadm = true\n")
	run(b, "ostree", "checkout", "--repo", need.Build(b, role, "ostree", "--blueprint", withKubeadm), "imgbuild/amd64/"+role, dir+"/ours")
	d := plainDebian{root: dir + "/root", ours: dir + "/ours"}
	var err error
	d.image, err = nodeconfig.ParseImage(readFile(b, d.ours+nodeconfig.ImagePath))
	must(b, err)
	run(b, "cp", "--recursive", "testdata/guest/.", d.root)
	run(b, "cp", "--recursive", d.ours+nodeconfig.ContainerDir, d.root+"/srv/images")
	// Debian's containerd is too old for this Kubernetes.
	for _, program := range []string{"kubelet", "kubeadm", "containerd", "containerd-shim-runc-v2", "ctr"} {
		run(b, "cp", "--no-dereference", "--remove-destination", d.ours+"/usr/bin/"+program, d.root+"/usr/bin")
	}
	run(b, "cp", d.ours+"/usr/etc/containerd/config.toml", d.root+"/etc/containerd")
	run(b, "mkdir", "-p", d.root+"/opt/cni")
	run(b, "ln", "-s", nodeconfig.CNIDir, d.root+"/opt/cni/bin")
	write(b, d.root+"/etc/hostname", guestName+"\n")
	write(b, d.root+"/srv/10-pods.conflist", podNetwork)
	run(b, "chroot", d.root, "systemctl", "enable", "join", "systemd-networkd")
	return d
}

// machine returns the guest, which runs a kubeadm command once it is up.
func (d plainDebian) machine(b *testing.B, network, kubeadm string) qemu.Machine {
	b.Helper()
	write(b, d.root+"/etc/systemd/network/10-wired.network", "[Match]\nType=ether\nKind=!*\n[Network]\n"+network+"\n")
	write(b, d.root+"/srv/kubeadm", kubeadm)
	disk := filepath.Join(b.TempDir(), "disk.raw")
	run(b, "mkfs.ext4", "-q", "-d", d.root, disk, "8G")
	return qemu.Machine{Disk: disk, Kernel: d.root + "/vmlinuz", Initramfs: d.root + "/initrd.img", Args: "root=/dev/vda rw quiet console=ttyS0"}
}

// Each side's console shows these on its way.
var (
	ourMilestones  = []string{"running Ignition", "preparing the node", "for its certificate", "waiting for etcd", "setting up the cluster"}
	peerMilestones = []string{"net.ipv4.ip_forward", "[preflight]", "Starting the kubelet", "kube-apiserver is healthy"}
)

func (s *samples) boot(b *testing.B, lan *testnet.Net, api *kube.Client, machine qemu.Machine, milestones []string) {
	b.Helper()
	machine.MemoryMiB = 2048
	var vm *qemu.VM
	var watcher sync.WaitGroup
	watching, stop := context.WithCancel(b.Context())
	defer stop()
	s.time(func() {
		vm = qemu.Start(b, lan, machine)
		watcher.Go(func() { printMilestones(watching, vm, milestones) })
		awaitReady(b, api, guestName, 250*time.Millisecond)
	})
	stop()
	watcher.Wait()
	fmt.Printf("%8v  Ready\n", vm.Uptime())
	vm.PowerOff()
}

func printMilestones(ctx context.Context, vm *qemu.VM, milestones []string) {
	for seen := map[string]bool{}; ctx.Err() == nil; time.Sleep(250 * time.Millisecond) {
		console := vm.Console()
		for _, text := range milestones {
			if !seen[text] && strings.Contains(console, text) {
				seen[text] = true
				fmt.Printf("%8v  %s\n", vm.Uptime(), text)
			}
		}
	}
}

// Each joins a control plane of its own kind, which runs in namespaces.
func BenchmarkWorkerBoot(b *testing.B) {
	debian := newPlainDebian(b, "worker")
	var ours, peer samples
	for b.Loop() {
		lan, cluster := newLAN(b), need.Cluster(b, endpoint)
		disk := need.Build(b, "worker", "raw", "--cluster", cluster, "--name", guestName)
		controlPlane := nsnode.Start(b, lan, nsnode.Build(b, "controlplane", "--cluster", cluster), nsnode.Options{})
		api := kube.Open(b, lan, cluster)
		api.WaitFounded(b)
		ours.boot(b, lan, api, qemu.Machine{Disk: disk}, ourMilestones)
		controlPlane.PowerCut(b)

		lan = newLAN(b)
		controlPlane, admin := nsnode.StartKubeadm(b, lan, nsnode.Build(b, "controlplane"), endpoint)
		join := controlPlane.Run(b, "kubeadm", "token", "create", "--print-join-command")
		peer.boot(b, lan, kube.New(b, lan, admin), debian.machine(b, "DHCP=yes", join), peerMilestones)
		controlPlane.PowerCut(b)
	}
	compare("power-on to Ready, worker", "s", ours, peer, "Debian and kubeadm", 0.6)
}

func BenchmarkControlPlaneBoot(b *testing.B) {
	debian := newPlainDebian(b, "controlplane")
	write(b, debian.root+"/srv/init.yaml", fmt.Sprintf("%skubernetesVersion: v%s\netcd: {local: {imageTag: %s}}\n",
		readFile(b, "testdata/init.yaml"), debian.image.Kubernetes, debian.image.EtcdTag))
	var ours, peer samples
	for b.Loop() {
		lan, cluster := newLAN(b), need.Cluster(b, endpoint)
		api := kube.Open(b, lan, cluster)
		ours.boot(b, lan, api, qemu.Machine{Disk: need.Build(b, "controlplane", "raw", "--cluster", cluster, "--name", guestName)}, ourMilestones)

		// With the same CA, the same admin can watch it.
		run(b, "install", "-D", "-t", debian.root+"/etc/kubernetes/pki", cluster+"/secrets/ca.crt", cluster+"/secrets/ca.key")
		lan = newLAN(b)
		network := "Address=" + endpoint + testnet.PrefixLength + "\nGateway=" + testnet.Host
		peer.boot(b, lan, kube.Open(b, lan, cluster), debian.machine(b, network, "kubeadm init --config=/srv/init.yaml --skip-token-print"), peerMilestones)
	}
	compare("power-on to Ready, control plane", "s", ours, peer, "Debian and kubeadm", 0.6)
}
