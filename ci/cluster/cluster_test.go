//go:build integration

package cluster

import "testing"

func TestCluster(t *testing.T) {
	t.Parallel()
	s := newSite(t)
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
	t.Run("a clone of the control plane starts no etcd", s.testControlPlaneClone)
}
