//go:build integration && e2e

package cluster

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
)

//go:embed testdata/once.yaml
var jobManifest string

const systemJobs = "/apis/batch/v1/namespaces/kube-system/jobs/"

// TestApplying needs only one machine. Its subtests do not depend on each other.
func TestApplying(t *testing.T) {
	t.Parallel()
	s := &site{lan: newLAN(t), dir: need.Cluster(t, endpoint)}
	image := nsnode.Build(t, "controlplane", "--cluster", s.dir, "--name", controlPlaneName)
	s.controlPlane = nsnode.Start(t, s.lan, image, nsnode.Options{})
	s.api = kube.Open(t, s.lan, s.dir)
	s.api.WaitFounded(t)
	s.api.WaitNode(t, controlPlaneName, kube.Ready)

	t.Run("a Job runs once for each content", s.testJobRunsOnce)
	t.Run("settings arrive after a 403", s.testSettingsAfterForbidden)
	t.Run("apply returns when the node has the CA bundle", s.testBundleIsInForce)
	t.Run("going back to the bridge repairs pods", s.testBackToBridge)
}

func (s *site) testJobRunsOnce(t *testing.T) {
	defer s.operate(t, 0, "cluster apply --yes", "deletes from the cluster", "Job kube-system/install")
	for _, content := range []string{"first", "second"} {
		undo := s.putFile(t, "manifests/once.yaml", strings.Replace(jobManifest, "$JOB first", "$JOB "+content, 1))
		defer undo()
		s.operate(t, 0, "cluster apply")
		for _, job := range []string{"short-lived", "install"} {
			s.api.Expect(t, s.controlPlane.Shell, "cat /var/lib/job-runs/log", job+" "+content)
		}
		need.Eventually(t, timeout, "the finished Job to go", func() error { return s.checkNoJob("short-lived") })

		// The command returns after a whole round of the controller.
		s.putFile(t, "manifests/round.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: round}, data: {a: "+content+"}}\n")
		s.operate(t, 0, "cluster apply")
		if err := errors.Join(s.checkNoJob("short-lived"), s.checkNoJob("uninstall")); err != nil {
			t.Fatal(err)
		}
	}
	if runs := s.controlPlane.Run(t, "cat", "/var/lib/job-runs/log"); len(strings.Fields(runs)) != 8 {
		t.Errorf("two Jobs should have run twice each:\n%s", runs)
	}
}

func (s *site) checkNoJob(name string) error {
	if err := s.api.Get(systemJobs+name, &struct{}{}); !errors.Is(err, kube.ErrNotFound) {
		return errors.Join(fmt.Errorf("the Job %s may exist", name), err)
	}
	return nil
}

// testSettingsAfterForbidden has the API server answer as one does that has not loaded its roles yet.
func (s *site) testSettingsAfterForbidden(t *testing.T) {
	const (
		role   = "/apis/rbac.authorization.k8s.io/v1/namespaces/kube-public/roles/imgbuild:settings-reader"
		rules  = `{"rules": [{"apiGroups": [""], "resources": ["configmaps"], "resourceNames": ["imgbuild"], "verbs": [%q]}]}`
		denied = kube.Kubectl + `get --raw /metrics | grep '^authorization_attempts_total{result="no-opinion"}' || true`
	)
	defer s.editSettings(t, "#[network]", "[network]\nmtu = 1300")()
	must(t, s.api.Patch(role, fmt.Sprintf(rules, "watch")))
	before, err := s.controlPlane.Shell(denied)
	must(t, err)
	s.operate(t, 0, "cluster apply --no-wait", "pod MTU")
	need.Eventually(t, timeout, "the agent to be denied", func() error {
		if now, err := s.controlPlane.Shell(denied); err != nil || now == before {
			return errors.Join(errors.New("the count is "+now), err)
		}
		return nil
	})
	must(t, s.api.Patch(role, fmt.Sprintf(rules, "get")))

	s.operate(t, 0, "cluster apply")
	s.api.Expect(t, s.controlPlane.Shell, "cat /etc/cni/net.d/*.conflist", `"mtu": 1300`)
}

// testBundleIsInForce restarts the API server with each edit.
func (s *site) testBundleIsInForce(t *testing.T) {
	ca, err := os.ReadFile(filepath.Join(need.Cluster(t, endpoint), "ca.crt"))
	must(t, err)
	applyAndExpect := func(trusted bool) {
		s.operate(t, 0, "cluster apply", "CA bundle", "Applied")
		store := s.controlPlane.ReadFile(t, "/etc/ssl/certs/ca-certificates.crt")
		if bytes.Contains(store, ca) != trusted {
			t.Errorf("the command has returned, and the CA is in the node's store: %t", !trusted)
		}
	}
	s.putFile(t, "private-ca.pem", string(ca))
	dropBundle := s.editSettings(t, "#ca_bundle", "ca_bundle")
	applyAndExpect(true)
	dropBundle()
	applyAndExpect(false)
}

func (s *site) testBackToBridge(t *testing.T) {
	probe := s.api.StartProbes(t, s.controlPlane.Shell, controlPlaneName)[0]
	const lookup = "timeout 10 getent ahostsv4 kubernetes"
	s.api.Expect(t, probe.Shell, lookup, "10.96.0.1 ")

	undo := s.editSettings(t, "#[network]", "[network]\nplugin = \"none\"")
	s.operate(t, 2, "cluster apply", "loses its network", "--yes")
	s.operate(t, 0, "cluster apply --yes")
	s.api.WaitNode(t, controlPlaneName, func(node corev1.Node) error {
		if kube.Ready(node) == nil {
			return errors.New("it is still Ready")
		}
		return nil
	})

	undo()
	s.operate(t, 0, "cluster apply")
	s.api.Expect(t, probe.Shell, lookup, "10.96.0.1 ")
	if restarts := s.controlPlane.Run(t, "sh", "-c", kube.Kubectl+"-n kube-system get pods -l k8s-app=kube-proxy"+
		" -o jsonpath='{..restartCount}'"); strings.TrimSpace(restarts) != "0" {
		t.Errorf("a pod on the host's network has restarted %s times", restarts)
	}
}
