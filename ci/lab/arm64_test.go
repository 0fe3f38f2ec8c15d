//go:build integration && e2e

package lab

import (
	"os"
	"testing"
	"time"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
)

// newARM64Host has both roles in the cache, as the lab cannot reach a mirror.
func newARM64Host(t *testing.T) *host {
	need.ARM64(t)
	h := newHost(t, "ostree")
	for _, role := range []string{"controlplane", "worker"} {
		must(t, os.Remove(need.Build(t, role, "qcow2", "--arch=arm64")))
	}
	return h
}

func (h *host) wantARM64ControlPlane(t *testing.T, provider string) {
	start := time.Now()
	t.Log(h.run(t, "lab up --arch=aarch64 --workers=0 --provider="+provider+" --name "+labName))
	t.Logf("up in %v", time.Since(start).Round(time.Second))
	api := h.wantReady(t, h.status(t, labName).Kubeconfig, "cp-1")
	api.WaitNode(t, "cp-1", kube.Labelled(map[string]string{"kubernetes.io/arch": "arm64"}))
	h.run(t, "lab down --name "+labName, "Removed")
}

func TestAnARM64ControlPlaneIsReadyInAQEMULab(t *testing.T) {
	h := newARM64Host(t)
	h.tidy(t, labName)
	h.refused(t, "lab up --arch=arm64 --provider=namespace --name "+labName, "image is for arm64")
	h.wantARM64ControlPlane(t, "qemu")
}

func TestAnARM64ControlPlaneIsReadyInALibvirtLab(t *testing.T) {
	h := newARM64Host(t)
	wantUntouched := h.startLibvirt(t)
	h.wantARM64ControlPlane(t, "libvirt")
	wantUntouched()
}
