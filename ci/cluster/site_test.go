//go:build integration

package cluster

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/testnet"
)

const controlPlaneName = "cp"

// site is one cluster from "imgbuild cluster init", which the subtests share.
type site struct {
	lan *testnet.Net
	dir string
	api *kube.Client

	controlPlane                   *nsnode.Node
	controlPlaneImage, workerImage nsnode.Image
}

// newSite returns once the cluster is founded.
func newSite(t *testing.T) *site {
	s := &site{lan: newLAN(t), dir: need.Cluster(t, endpoint)}
	s.controlPlaneImage = nsnode.Build(t, "controlplane", "--cluster", s.dir, "--name", controlPlaneName)
	s.controlPlane = nsnode.Start(t, s.lan, s.controlPlaneImage, nsnode.Options{})
	s.workerImage = nsnode.Build(t, "worker", "--blueprint", writeTemp(t, "worker.toml", workerBlueprint))
	s.api = kube.Open(t, s.lan, s.dir)
	s.api.WaitFounded(t)
	return s
}

// runImgbuild runs a command on the cluster's directory, from within the LAN.
func (s *site) runImgbuild(t *testing.T, args ...string) {
	t.Helper()
	need.Output(t, s.lan.Command(t.Context(), need.Imgbuild(t), append(args, "--cluster", s.dir)...))
}

type kubeletConfig struct {
	MaxPods            int
	ServerTLSBootstrap bool
}

// waitKubeletConfig asks the running kubelet, through the API server.
func (s *site) waitKubeletConfig(t *testing.T, name string, holds func(kubeletConfig) bool) {
	t.Helper()
	need.Eventually(t, timeout, "the kubelet config of "+name, func() error {
		var running struct{ KubeletConfig kubeletConfig }
		err := s.api.Get("/api/v1/nodes/"+name+"/proxy/configz", &running)
		if err == nil && !holds(running.KubeletConfig) {
			err = fmt.Errorf("it is %+v", running.KubeletConfig)
		}
		return err
	})
}

// putFile writes a file of the cluster's directory, and returns what undoes that.
func (s *site) putFile(t *testing.T, name, text string) (undo func()) {
	t.Helper()
	path := filepath.Join(s.dir, name)
	before, err := os.ReadFile(path)
	must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)))
	if errors.Is(err, fs.ErrNotExist) {
		return func() { must(t, os.Remove(path)) }
	}
	must(t, err)
	return func() { must(t, os.WriteFile(path, before, 0o644)) }
}

func (s *site) applyEdits(t *testing.T) {
	t.Helper()
	s.runImgbuild(t, "cluster", "apply")
}
