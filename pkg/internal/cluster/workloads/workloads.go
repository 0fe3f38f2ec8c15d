// Package workloads finds the workloads of a cluster directory that do not run, and says why.
package workloads

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/kube/apilist"
	"imgbuild/internal/kube/kubeclient"
)

// collections has the API path of each kind of workload, with a place for its namespace.
var collections = map[string]string{
	"apps/v1 Deployment":  "/apis/apps/v1/namespaces/%s/deployments",
	"apps/v1 StatefulSet": "/apis/apps/v1/namespaces/%s/statefulsets",
	"apps/v1 DaemonSet":   "/apis/apps/v1/namespaces/%s/daemonsets",
	"batch/v1 Job":        "/apis/batch/v1/namespaces/%s/jobs",
	"v1 Pod":              "/api/v1/namespaces/%s/pods",
}

// Unready is a workload that lacks pods.
type Unready struct {
	Name   clusterspec.ObjectName
	Reason string
	// Stuck says that it needs more than time.
	Stuck bool
}

func (u Unready) String() string {
	if strings.Contains(u.Reason, "violates PodSecurity") {
		return u.Name.String() + " cannot start, unless its namespace is labelled pod-security.kubernetes.io/enforce=privileged: " + u.Reason
	}
	if u.Stuck {
		return u.Name.String() + " cannot start: " + u.Reason
	}
	return u.Name.String() + " is starting: " + u.Reason
}

// workload has the fields of all those kinds.
type workload struct {
	Metadata metav1.ObjectMeta
	Spec     struct {
		Replicas *int
		Selector *metav1.LabelSelector
	}
	Status struct {
		ObservedGeneration                  int64
		ReadyReplicas, UpdatedReplicas      int
		DesiredNumberScheduled, NumberReady int
		Conditions                          []struct{ Type, Status, Message string }
	}
}

func (w workload) condition(kind string) (message string, holds bool) {
	for _, c := range w.Status.Conditions {
		if c.Type == kind && c.Status == string(metav1.ConditionTrue) {
			return c.Message, true
		}
	}
	return "", false
}

// isReady is true for a Job or a Pod, of which only the pods tell.
func (w workload) isReady(kind string) bool {
	switch seen := w.Status.ObservedGeneration >= w.Metadata.Generation; {
	case kind == "DaemonSet":
		return seen && w.Status.NumberReady >= w.Status.DesiredNumberScheduled
	case w.Spec.Replicas != nil:
		// A Deployment may serve from its old pods while the new ones cannot start.
		return seen && w.Status.ReadyReplicas >= *w.Spec.Replicas && (kind != "Deployment" || w.Status.UpdatedReplicas >= *w.Spec.Replicas)
	}
	return true
}

// Check passes over a workload that the API lacks: the controller reports what it cannot apply.
func Check(ctx context.Context, kube *kubeclient.Client, spec clusterspec.Spec) (unready []Unready, _ error) {
	lists, namespaces := map[string][]workload{}, map[string]*namespace{}
	for name := range spec.Objects() {
		format, isWorkload := collections[name.APIVersion+" "+name.Kind]
		if !isWorkload {
			continue
		}
		name.Namespace = cmp.Or(name.Namespace, metav1.NamespaceDefault)
		collection := fmt.Sprintf(format, url.PathEscape(name.Namespace))
		var err error
		if _, listed := lists[collection]; !listed {
			lists[collection], err = apilist.All[workload](ctx, func() *rest.Request { return kube.REST().Get().AbsPath(collection) })
		}
		if err == nil && namespaces[name.Namespace] == nil {
			namespaces[name.Namespace], err = readNamespace(ctx, kube, name.Namespace)
		}
		if err != nil {
			return unready, kubeclient.IgnoreNotFound(err)
		}
		if i := slices.IndexFunc(lists[collection], func(w workload) bool { return w.Metadata.Name == name.Name }); i >= 0 {
			if reason, stuck := namespaces[name.Namespace].explain(name.Kind, lists[collection][i], time.Now()); reason != "" {
				unready = append(unready, Unready{name, reason, stuck})
			}
		}
	}
	return unready, nil
}

// explain returns no reason for a workload that is well.
func (n *namespace) explain(kind string, w workload, now time.Time) (reason string, stuck bool) {
	if _, complete := w.condition("Complete"); complete {
		return "", false
	}
	for _, failure := range []string{"Failed", "ReplicaFailure"} {
		if message, failed := w.condition(failure); failed {
			return cmp.Or(message, "it has failed"), true
		}
	}
	selector, err := metav1.LabelSelectorAsSelector(w.Spec.Selector)
	for _, pod := range n.pods {
		isOwn := pod.UID == w.Metadata.UID || err == nil && selector.Matches(labels.Set(pod.Labels))
		// Its controller replaces a pod that has ended.
		hasEnded := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed && kind != "Pod"
		if !isOwn || hasEnded || pod.DeletionTimestamp != nil || kubeclient.IsPodReady(pod) {
			continue
		}
		if why, isStuck := n.explainPod(pod, now); reason == "" || isStuck && !stuck {
			reason, stuck = why, isStuck
		}
	}
	switch warning := n.warnings[w.Metadata.UID]; {
	case reason != "" || w.isReady(kind):
		return reason, stuck
	case warning != "":
		return warning, true
	}
	return "its pods have yet to be made", false
}
