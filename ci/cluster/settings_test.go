//go:build integration

package cluster

import (
	"errors"
	"fmt"
	"io/fs"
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
	"imgbuild/ci/internal/nsnode"
	"imgbuild/internal/clusterstate"
)

const (
	goodPool, goodMaxPods = "maxPods: 77\n", 77
	badPool               = "maxPods: -1\n"
)

// testSettings edits the directory twice, under a node that runs.
func (s *site) testSettings(t *testing.T, till *nsnode.Node) {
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
	defer s.putFile(t, "private-ca.pem", string(ca))()
	dropBundle := s.putFile(t, "cluster.toml", "ca_bundle = \"private-ca.pem\"\n"+string(settings))
	defer dropBundle()
	s.putFile(t, "pools/tills.yaml", badPool)
	s.applyEdits(t)

	need.Eventually(t, patience, "the CA in the trust store", inStore(true))
	s.api.WaitNode(t, tillName, kubeletProblem("maxPods"))
	waitStatus(t, till, "Ready", "pools/tills.yaml was rolled back")
	s.waitKubeletConfig(t, tillName, func(c kubeletConfig) bool { return c.MaxPods == goodMaxPods })
	const pod = "from-private-registry"
	must(t, s.api.Create("/api/v1/namespaces/default/pods", corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: pod}, Spec: corev1.PodSpec{
		NodeName: tillName, Containers: []corev1.Container{{Name: "app", Image: strings.TrimPrefix(registry, "https://") + "/app:1"}},
	}}))
	need.Eventually(t, patience, "containerd to trust the registry", func() error {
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
	need.Eventually(t, patience, "the CA to leave the trust store", inStore(false))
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

type kubeletConfig struct {
	MaxPods            int
	ServerTLSBootstrap bool
}

// waitKubeletConfig asks the running kubelet, through the API server.
func (s *site) waitKubeletConfig(t *testing.T, name string, holds func(kubeletConfig) bool) {
	t.Helper()
	need.Eventually(t, patience, "the kubelet config of "+name, func() error {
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
