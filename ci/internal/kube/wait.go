//go:build integration

package kube

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/testutil/testneed"
	"imgbuild/pkg/nodeconfig"
)

// Check says what a Node still lacks, or returns nil.
type Check func(corev1.Node) error

// Ready holds for a node that takes pods.
func Ready(node corev1.Node) error {
	if !kubeclient.IsReady(node) {
		return errors.New("not Ready: " + kubeclient.ReadyCondition(node).Message)
	}
	return nil
}

// Labelled holds for a node that has at least these labels.
func Labelled(want map[string]string) Check {
	return func(node corev1.Node) error {
		for key, value := range want {
			if got, ok := node.Labels[key]; !ok || got != value {
				return fmt.Errorf("no label %s=%s in %v", key, value, node.Labels)
			}
		}
		return nil
	}
}

// RebootedSince holds once the kubelet reports from a later boot than before.
func RebootedSince(before corev1.Node) Check {
	return func(node corev1.Node) error {
		if node.Status.NodeInfo.BootID == before.Status.NodeInfo.BootID {
			return errors.New("the status is from the earlier boot")
		}
		return nil
	}
}

// WaitNode returns the Node once it exists and passes all the checks.
func (c *Client) WaitNode(t testing.TB, name string, checks ...Check) (node corev1.Node) {
	t.Helper()
	need.Eventually(t, c.Timeout, "node "+name, func() error {
		node = corev1.Node{}
		err := c.Get("/api/v1/nodes/"+name, &node)
		for _, check := range checks {
			if err == nil {
				err = check(node)
			}
		}
		return err
	})
	return node
}

// Nodes lists the cluster's nodes.
func (c *Client) Nodes(t testing.TB) []corev1.Node {
	t.Helper()
	var list corev1.NodeList
	need.Eventually(t, c.Timeout, "the list of nodes", func() error { return c.Get("/api/v1/nodes", &list) })
	return list.Items
}

// WaitFounded returns once an imgbuild control plane has set up all that joining needs, and its controller has stored the spec.
func (c *Client) WaitFounded(t testing.TB) {
	t.Helper()
	need.Eventually(t, c.Timeout, "the control plane", func() error {
		var settings corev1.ConfigMap
		err := c.Get("/api/v1/namespaces/kube-public/configmaps/imgbuild", &settings)
		if err == nil && settings.Annotations["imgbuild/founded-with"] == "" {
			err = errors.New("it is still founding the cluster")
		}
		return errors.Join(err, c.Get("/api/v1/namespaces/"+clusterstate.Namespace+"/secrets/"+clusterstate.SpecSecret, &struct{}{}))
	})
}

// RunPod has the scheduler put a pod on a node, and returns it once it runs and has an address.
func (c *Client) RunPod(t testing.TB, nodeName string) corev1.Pod {
	t.Helper()
	need.Eventually(t, c.Timeout, "the default service account", func() error {
		return c.Get("/api/v1/namespaces/default/serviceaccounts/default", &corev1.ServiceAccount{})
	})
	name := "pause-" + rand.String(8)
	err := c.Create(defaultPods, corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PodSpec{
			NodeSelector: map[string]string{corev1.LabelHostname: nodeName},
			Tolerations:  []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			Containers: []corev1.Container{{
				Name: "pause", Image: nodeconfig.ImageRepository + "/pause:3.10.1", ImagePullPolicy: corev1.PullNever,
			}},
		},
	})
	testneed.Must(t, err)
	return c.waitRunning(t, name)
}

// waitRunning returns a pod once it runs and has an address.
func (c *Client) waitRunning(t testing.TB, name string) (pod corev1.Pod) {
	t.Helper()
	need.Eventually(t, c.Timeout, "the pod "+name, func() error {
		pod = corev1.Pod{}
		if err := c.Get(defaultPods+"/"+name, &pod); err != nil {
			return err
		}
		running := slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.State.Running != nil })
		if !running || pod.Status.PodIP == "" {
			return fmt.Errorf("its status is %s", &pod.Status)
		}
		return nil
	})
	return pod
}
