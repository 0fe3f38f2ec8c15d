//go:build integration && e2e

package sealed

import (
	"bytes"
	"encoding/base64"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/qemu"
	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/osimage/configarea"
)

const plantedSecret = "planted-in-a-secret"

const secretAndVolume = `{apiVersion: v1, kind: Secret, metadata: {name: planted}, stringData: {text: ` + plantedSecret + `}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: holder}, spec: {selector: {matchLabels: {app: holder}}, template: {metadata: {labels: {app: holder}},
  spec: {terminationGracePeriodSeconds: 1, volumes: [{name: data, persistentVolumeClaim: {claimName: data}}, {name: secret, secret: {secretName: planted}}],
  containers: [{name: c, image: 'localhost/imgbuild/pause:3.10.1', imagePullPolicy: Never,
    volumeMounts: [{name: data, mountPath: /data}, {name: secret, mountPath: /secret}]}]}}}}`

func TestSealedOneBox(t *testing.T) {
	s := newSite(t, "--schedulable")
	write(t, filepath.Join(s.dir, "manifests/planted.yaml"), secretAndVolume)
	out := s.build(t, "controlplane", "raw,ostree")
	need.Run(t, "release", "create", out+"/controlplane.ostree", "--cluster", s.dir)
	next := s.buildReleases(t, "controlplane")
	disk := out + "/controlplane.raw"
	must(t, os.Truncate(disk, 10<<30))
	config := pieceOfConfig(t, disk)

	vm := qemu.Start(t, s.lan, qemu.Machine{Firmware: qemu.SetupMode, Board: qemu.NewBoard(t), Disk: disk, MemoryMiB: 3072})
	s.waitUnattended(t, vm, `imgbuild: Ready`)
	t.Logf("Ready after %v", vm.Uptime())
	s.connect(t)
	shell := s.login(t, endpoint)
	need.Eventually(t, qemu.Timeout, "the pod's volume and its Secret", func() error {
		_, err := shell.Try("grep -rq " + plantedSecret + " /var/lib/kubelet/pods/*/volumes/*secret && cd /var/lib/volumes/pvc-* && echo planted-in-a-volume >data && sync")
		return err
	})
	s.powerCycle(t, vm)
	s.upgradeAndRollBack(t, vm, next)
	s.login(t, endpoint).Expect(t, map[string]string{"cat /var/lib/volumes/pvc-*/data": "planted-in-a-volume"})

	snapshot := filepath.Join(t.TempDir(), "snapshot")
	s.run(t, "cluster", "snapshot", "-o", snapshot)
	vm.PowerOff()
	secrets := []string{plantedSecret, base64.StdEncoding.EncodeToString([]byte(plantedSecret)), "planted-in-a-volume", s.secretLine(t, "ca.key"), config}
	for file, public := range map[string]string{disk: "imgbuild-recovery", snapshot: "/registry/secrets/default/planted"} {
		if found := foundIn(t, file, append(secrets, public)...); !slices.Equal(found, []string{public}) {
			t.Errorf("%s has %q, want only %q", filepath.Base(file), found, public)
		}
	}
}

// pieceOfConfig returns some bytes of a new disk's config, as they are stored there.
func pieceOfConfig(t *testing.T, disk string) string {
	slot := make([]byte, 4096)
	file, err := os.Open(disk)
	must(t, err)
	defer file.Close()
	_, err = file.ReadAt(slot, partitionOf(t, disk, bootlayout.ConfigPartition).start+configarea.SlotOffset)
	must(t, err)
	// grep takes no line ends and no zeros.
	for _, piece := range bytes.Split(bytes.ReplaceAll(slot[1024:], []byte{0}, []byte("\n")), []byte("\n")) {
		if len(piece) >= 32 && len(foundIn(t, disk, string(piece[:32]))) == 1 {
			return string(piece[:32])
		}
	}
	t.Fatal("the disk has no config")
	return ""
}
