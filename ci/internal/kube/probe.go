//go:build integration

package kube

import (
	"crypto/sha256"
	_ "embed"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/yaml"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/testutil/testneed"
)

const (
	defaultPods = "/api/v1/namespaces/default/pods"
	probePort   = 8080
	// Kubectl is the real one, as a control plane's Shell runs it.
	Kubectl = "kubectl --kubeconfig /etc/kubernetes/admin.conf "
)

//go:embed probe.yaml
var probeManifest []byte

// Shell runs a line of bash somewhere, and returns all that it printed.
type Shell func(line string) (string, error)

// Probe is a running pod with tools and a TCP server.
type Probe struct {
	Name, IP string
	// Shell goes through 'kubectl exec'.
	Shell Shell
}

// StartProbes runs a probe on each node until the test ends. It is labelled probe=NAME.
func (c *Client) StartProbes(t testing.TB, controlPlane Shell, nodes ...string) []Probe {
	t.Helper()
	need.Eventually(t, c.Timeout, "the right to mount a node's files", func() error {
		return c.Patch("/api/v1/namespaces/default", `{"metadata":{"labels":{"pod-security.kubernetes.io/enforce":"privileged"}}}`)
	})
	probes := make([]Probe, len(nodes))
	for i, node := range nodes {
		var pod corev1.Pod
		testneed.Must(t, yaml.UnmarshalStrict(probeManifest, &pod))
		pod.Name = pod.GenerateName + rand.String(8)
		pod.Labels, pod.Spec.NodeName = map[string]string{"probe": pod.Name}, node
		if c.WaitNode(t, node).Status.NodeInfo.Architecture == cpuarch.ARM64 { // It has no /lib64.
			mounts := &pod.Spec.Containers[0].VolumeMounts
			*mounts = slices.DeleteFunc(*mounts, func(mount corev1.VolumeMount) bool { return mount.SubPath == "lib64" })
		}
		// The default service account may be yet to come.
		need.Eventually(t, c.Timeout, "a pod for "+node, func() error { return c.Create(defaultPods, pod) })
		t.Cleanup(func() { _ = c.Delete(defaultPods + "/" + pod.Name) })
		probes[i] = Probe{Name: pod.Name, Shell: func(line string) (string, error) {
			return controlPlane(Kubectl + "exec " + pod.Name + " -- bash -c " + shellQuote(line))
		}}
	}
	for i := range probes {
		probes[i].IP = c.waitRunning(t, probes[i].Name).Status.PodIP
	}
	return probes
}

// Expect waits until a line succeeds and prints the phrase.
func (c *Client) Expect(t testing.TB, shell Shell, line, phrase string) {
	t.Helper()
	need.Eventually(t, c.Timeout, fmt.Sprintf("%q from %s", phrase, line), func() error {
		if output, err := shell(line); err != nil {
			return fmt.Errorf("%w: %s", err, output)
		} else if !strings.Contains(output, phrase) {
			return fmt.Errorf("it printed %s", output)
		}
		return nil
	})
}

// ExpectTransfer waits until that many bytes from a shell arrive whole at a probe's server.
func (c *Client) ExpectTransfer(t testing.TB, from Shell, host string, port, size int) {
	t.Helper()
	line := fmt.Sprintf("exec 3<>/dev/tcp/%s/%d && echo %d >&3 && head -c %[3]d /dev/zero >&3 && head -n 1 <&3", host, port, size)
	c.Expect(t, from, "timeout 30 bash -c "+shellQuote(line), fmt.Sprintf("%x", sha256.Sum256(make([]byte, size))))
}

func shellQuote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
