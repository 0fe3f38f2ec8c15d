//go:build integration && e2e

package apps

import (
	"os"
	"path/filepath"
	"testing"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/qemu"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/api/clusterstate"
)

const dataDisk = `variant: fcos
version: 1.6.0
storage:
  filesystems:
    - {device: /dev/disk/by-id/virtio-DATA, path: ` + clusterstate.VolumesDir + `, format: ext4, with_mount_unit: true}`

const claimAndPod = `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: user}, spec: {volumes: [{name: data, persistentVolumeClaim: {claimName: data}}],
  containers: [{name: c, image: 'localhost/imgbuild/pause:3.10.1', volumeMounts: [{name: data, mountPath: /data}]}]}}`

func TestVolumesOnADataDisk(t *testing.T) {
	const address = "192.168.77.21"
	s, key, butane := &site{lan: testnet.New(t), dir: need.Cluster(t, endpoint)}, qemu.NewKey(t), filepath.Join(t.TempDir(), "disk.bu")
	s.lan.StartDHCP(t, testnet.DHCP{Router: true})
	must(t, os.WriteFile(butane, []byte(dataDisk), 0o644))
	s.put(t, "manifests/data.yaml", claimAndPod)
	s.controlPlane = nsnode.Start(t, s.lan, nsnode.Build(t, "controlplane", "--cluster", s.dir, "--name=cp"), nsnode.Options{})
	disk := need.Build(t, "worker", "qcow2", "--cluster", s.dir, "--name=vm", "--butane", butane, "--ssh-key", key.File,
		"--address", address+testnet.PrefixLength, "--gateway", testnet.Host)
	qemu.Start(t, s.lan, qemu.Machine{Disk: disk, Others: map[string]string{"virtio-blk-pci,serial=DATA": qemu.Blank(t, 256<<20)}})
	s.api = kube.Open(t, s.lan, s.dir)
	s.api.Timeout = qemu.Timeout
	s.expectKubectl(t, "get pod user", "Running")
	key.Login(t, s.lan, "root", address).Expect(t, map[string]string{
		"lsblk -no SERIAL $(df --output=source /var/lib/kubelet/pods/*/volumes/*local-volume/pvc-* | tail -n 1)": "DATA",
	})
}
