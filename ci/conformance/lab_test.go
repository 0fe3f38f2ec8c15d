//go:build integration && conformance

package conformance

import (
	"fmt"
	"strings"
	"testing"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/qemu"
	"imgbuild/ci/internal/shop"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/testutil/testneed"
)

const endpoint = "192.168.77.10"

var must = testneed.Must

// lab is a control plane in namespaces, and the flags that build its workers.
type lab struct {
	lan         *testnet.Net
	api         *kube.Client
	key         qemu.Key
	workerFlags []string
}

// newLab serves the images, and adds settings to cluster.toml.
func newLab(t *testing.T, images map[string]recipe, settings ...string) lab {
	l, dir := lab{lan: testnet.New(t), key: qemu.NewKey(t)}, need.Cluster(t, endpoint)
	shop.AddSettings(t, dir, strings.Join(settings, "\n"))
	l.lan.StartDHCP(t, testnet.DHCP{Router: true})
	flags := []string{"--cluster", dir, "--butane", serveImages(t, l.lan, images)}
	nsnode.Start(t, l.lan, nsnode.Build(t, "controlplane", append(flags, "--name=cp")...), nsnode.Options{})
	l.api, l.workerFlags = kube.Open(t, l.lan, dir), append(flags, "--ssh-key", l.key.File)
	l.api.WaitNode(t, "cp", kube.Ready)
	return l
}

func (l lab) addNamespaceWorkers(t *testing.T, count int) {
	image := nsnode.Build(t, "worker", l.workerFlags...)
	for i := range count {
		name := fmt.Sprint("worker-", i+1)
		nsnode.Start(t, l.lan, image.Personalize(t, append(l.workerFlags, "--name", name)...), nsnode.Options{})
		l.api.WaitNode(t, name, kube.Ready)
	}
}

// addVM adds a worker with a kernel of its own, and logs in to it.
func (l lab) addVM(t *testing.T) qemu.Shell {
	const address = "192.168.77.21"
	disk := need.Build(t, "worker", "qcow2", append(l.workerFlags, "--name=vm", "--address", address+testnet.PrefixLength, "--gateway", testnet.Host)...)
	qemu.Start(t, l.lan, qemu.Machine{Disk: disk, MemoryMiB: 3072})
	l.api.Timeout = qemu.Timeout
	l.api.WaitNode(t, "vm", kube.Ready)
	return l.key.Login(t, l.lan, "root", address)
}
