package admin

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/kube/kubeclient"
)

// checkDNS reports a cluster DNS that has pods, and none that is ready.
func (f *Fleet) checkDNS(ctx context.Context, s *Status) {
	const selector = "k8s-app=kube-dns"
	ctx, cancel := context.WithTimeout(ctx, quickTimeout)
	defer cancel()
	pods, err := f.kube.Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: selector})
	switch {
	case kubeclient.IgnoreNotFound(err) != nil:
		s.Notes = append(s.Notes, plain("Cluster DNS was not checked: "+f.api.Explain(err).Error()+"."))
	case err == nil && len(pods.Items) > 0 && !slices.ContainsFunc(pods.Items, isPodReady):
		s.problem("cluster DNS has no ready pod: see 'kubectl -n kube-system describe pods -l %s'", selector)
	}
}

func isPodReady(pod corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
		return condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue
	})
}
