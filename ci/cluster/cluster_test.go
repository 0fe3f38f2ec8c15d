//go:build integration

package cluster

import (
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

func TestCluster(t *testing.T) {
	t.Parallel()
	s := &site{lan: newLAN(t), dir: need.Cluster(t, endpoint)}
	s.controlPlaneImage = nsnode.Build(t, "controlplane", "--cluster", s.dir, "--name", controlPlaneName)
	s.controlPlane = nsnode.Start(t, s.lan, s.controlPlaneImage, nsnode.Options{})
	s.workerImage = nsnode.Build(t, "worker", "--blueprint", writeTemp(t, "worker.toml", workerBlueprint))
	s.api = kube.Open(t, s.lan, s.dir)
	s.api.WaitFounded(t)

	t.Run("the control plane is Ready", s.testFounded)
	t.Run("pod network", s.testNetwork)
	t.Run("workers", func(t *testing.T) {
		for name, test := range map[string]func(*testing.T){
			"join by Ignition file":        s.testJoinByFile,
			"join by URL":                  s.testJoinByURL,
			"join by kubeadm command":      s.testJoinByCommand,
			"foreign CA":                   s.testForeignCA,
			"bad token then a good one":    s.testBadTokenThenGood,
			"power cut in mid-join":        s.testPowerCutInJoin,
			"labels on a later boot":       s.testLabelsStayInStep,
			"clone joins under a new name": s.testWorkerClone,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t)
			})
		}
	})
	t.Run("enrolment", s.testEnrolment)
	t.Run("a second control plane leaves the endpoint alone", s.testEndpointTaken)
	t.Run("the endpoint outlasts the network manager", s.testEndpointHeld)
	t.Run("the control plane reboots", s.testControlPlaneReboot)
	t.Run("operating", s.testOperating)
	t.Run("a clone of the control plane starts no etcd", s.testControlPlaneClone)
}
