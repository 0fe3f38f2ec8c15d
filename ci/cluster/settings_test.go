//go:build integration && e2e

package cluster

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/internal/api/clusterstate"
)

const badPool = "maxPods: -1\n"

// TestSettingsReachARunningNode edits the directory twice.
func TestSettingsReachARunningNode(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	till := s.startTill(t)
	s.waitKubeletConfig(t, tillName, func(c kubeletConfig) bool { return c.MaxPods == goodMaxPods })

	var pulled atomic.Bool
	registry, ca := s.lan.ServeTLS(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		pulled.Store(true)
		http.NotFound(w, r)
	}))
	inStore := func(want bool) func() error {
		return func() error {
			store, err := os.ReadFile(till.Path("/etc/ssl/certs/ca-certificates.crt"))
			if err == nil && strings.Contains(string(store), string(ca)) != want {
				err = fmt.Errorf("it is there: %t", !want)
			}
			return err
		}
	}
	settings, err := os.ReadFile(filepath.Join(s.dir, "cluster.toml"))
	must(t, err)
	s.putFile(t, "private-ca.pem", string(ca))
	dropBundle := s.putFile(t, "cluster.toml", "ca_bundle = \"private-ca.pem\"\n"+string(settings))
	s.putFile(t, "pools/tills.yaml", badPool)
	s.operate(t, 1, "cluster apply", tillName+": pools/tills.yaml was rolled back")

	must(t, inStore(true)())
	s.api.WaitNode(t, tillName, kubeletProblem("maxPods"))
	waitStatus(t, till, "Ready", "pools/tills.yaml was rolled back")
	s.waitKubeletConfig(t, tillName, func(c kubeletConfig) bool { return c.MaxPods == goodMaxPods })
	const pod = "from-private-registry"
	must(t, s.api.Create("/api/v1/namespaces/default/pods", corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: pod}, Spec: corev1.PodSpec{
		NodeName: tillName, Containers: []corev1.Container{{Name: "app", Image: strings.TrimPrefix(registry, "https://") + "/app:1"}},
	}}))
	need.Eventually(t, timeout, "containerd to trust the registry", func() error {
		if !pulled.Load() {
			return errors.New("no request has come")
		}
		return nil
	})
	must(t, s.api.Delete("/api/v1/namespaces/default/pods/"+pod+"?gracePeriodSeconds=0"))

	dropBundle()
	s.putFile(t, "pools/tills.yaml", goodPool)
	s.putFile(t, "inventory.csv", fmt.Sprintf(tillInventory, tillNextAddress))
	s.applyEdits(t)
	need.Eventually(t, timeout, "the CA to leave the trust store", inStore(false))
	s.api.WaitNode(t, tillName, kube.Ready, kubeletProblem(""), advertises(tillNextAddress))
	if addresses := till.Run(t, "ip", "address"); strings.Contains(addresses, tillAddress+"/") {
		t.Errorf("it keeps its old address:\n%s", addresses)
	}
}

// kubeletProblem holds for a node that reports one with this phrase, or with "" none.
func kubeletProblem(phrase string) kube.Check {
	return func(node corev1.Node) error {
		if problem := node.Annotations[clusterstate.KubeletProblemAnnotation]; !strings.Contains(problem, phrase) || phrase == "" && problem != "" {
			return fmt.Errorf("its kubelet problem is %q", problem)
		}
		return nil
	}
}
