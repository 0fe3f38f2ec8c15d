package workloads

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"imgbuild/internal/kube/kubeclient"
)

// startTime is how long a pod may take before it counts as stuck.
const startTime = 5 * time.Minute

// namespace is what can explain the workloads of one.
type namespace struct {
	pods []corev1.Pod
	// warnings has the latest about each object, and claimWarnings about each claim by its name.
	warnings      map[types.UID]string
	claimWarnings map[string]string
}

func readNamespace(ctx context.Context, kube *kubeclient.Client, name string) (*namespace, error) {
	pods, err := kube.Pods(name).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	events, err := kube.Events().List(ctx, metav1.ListOptions{FieldSelector: "type=Warning,metadata.namespace=" + name})
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(events.Items, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	n := &namespace{pods.Items, map[types.UID]string{}, map[string]string{}}
	for _, event := range events.Items {
		n.warnings[event.InvolvedObject.UID] = event.Message
		if event.InvolvedObject.Kind == "PersistentVolumeClaim" {
			n.claimWarnings[event.InvolvedObject.Name] = event.Message
		}
	}
	return n, nil
}

func (n *namespace) explainPod(pod corev1.Pod, now time.Time) (reason string, stuck bool) {
	isLate := now.Sub(pod.CreationTimestamp.Time) > startTime
	if pod.Spec.NodeName == "" {
		for _, volume := range pod.Spec.Volumes {
			if claim := volume.PersistentVolumeClaim; claim != nil && n.claimWarnings[claim.ClaimName] != "" {
				return "its claim " + claim.ClaimName + " has no volume: " + n.claimWarnings[claim.ClaimName], true
			}
		}
		for _, condition := range pod.Status.Conditions {
			if condition.Reason == corev1.PodReasonUnschedulable {
				return "no node fits: " + condition.Message, true
			}
		}
		return "it waits for a node or a volume", isLate
	}
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		switch waiting, last := c.State.Waiting, cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated); {
		case c.Ready:
		case last != nil && c.State.Running == nil && (waiting == nil || waiting.Reason == "CrashLoopBackOff"):
			return fmt.Sprintf("the container %s ends with code %d (%s): see 'kubectl -n %s logs %s -c %[1]s'", c.Name, last.ExitCode, last.Reason, pod.Namespace, pod.Name), true
		case waiting == nil, waiting.Reason == "ContainerCreating", waiting.Reason == "PodInitializing":
		case strings.Contains(waiting.Reason, "Image"):
			return fmt.Sprintf("the node %s lacks the image %s, and cannot pull it: check its name and [[registries]], or upgrade to a release that ship_images has put it in (%s)",
				pod.Spec.NodeName, c.Image, waiting.Message), true
		default:
			return cmp.Or(waiting.Message, waiting.Reason), true
		}
	}
	return cmp.Or(pod.Status.Message, n.warnings[pod.UID], "the pod "+pod.Name+" is not ready"), isLate || pod.Status.Phase == corev1.PodFailed
}
