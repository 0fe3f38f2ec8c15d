package admin

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/diagnosis"
	"imgbuild/internal/kube/kubeclient"
)

// checkHealth adds the problems of a cluster that may look well, as its nodes are Ready and its API answers.
func (s *Status) checkHealth(c listing) {
	waiting := slices.DeleteFunc(c.listWaiting(), func(m Machine) bool { return m.State != Waiting })
	if names := c.ofOtherFounding(waiting); len(names) > 0 {
		s.problem("machines belong to another founding of this cluster (%s), and keep their pods running. "+
			"If a control plane was imaged anew, run 'imgbuild cluster restore --backup latest'. If it started from an outdated image, switch it off. "+
			"'imgbuild nodes approve NAME' moves a machine here, and ends its pods", some(names))
	}
	add := func(name, problem string) {
		if line := plain(name + ": " + problem); problem != "" && !slices.Contains(s.Problems, line) {
			s.Problems = append(s.Problems, line)
		}
	}
	for _, member := range s.ControlPlanes {
		for _, problem := range member.Problems {
			if member.Serving || problem != member.Summary() { // Otherwise it is the reason why it does not serve.
				add(member.Name, problem)
			}
		}
	}
	for _, name := range c.names() {
		add(name, diskProblem(c.nodes[name]))
	}
}

// ofOtherFounding returns the names of those machines that have asked to join from another founding.
func (c listing) ofOtherFounding(machines []Machine) (names []string) {
	for _, machine := range machines {
		isOther := func(w clusterstate.Waiting) bool { return w.DeviceID == machine.ID && w.OtherFounding }
		if slices.ContainsFunc(c.waiting, isOther) {
			names = append(names, machine.Name)
		}
	}
	return names
}

// diskProblem is for a node that is Ready. One that is not has its diagnosis shown anyway.
func diskProblem(node corev1.Node) string {
	underPressure := func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeDiskPressure && c.Status == corev1.ConditionTrue
	}
	switch said := node.Annotations[clusterstate.DiagnosisAnnotation]; {
	case !kubeclient.IsReady(node):
	case strings.HasSuffix(said, "["+string(diagnosis.DiskFull)+"]"):
		return said
	case slices.ContainsFunc(node.Status.Conditions, underPressure):
		return "/var is nearly full, so its kubelet evicts pods and takes no new ones: delete data there, or give the machine a larger disk"
	}
	return ""
}

// checkDNS reports a cluster DNS that has pods, and none that is ready.
func (f *Fleet) checkDNS(ctx context.Context, s *Status) {
	const selector = "k8s-app=kube-dns"
	ctx, cancel := context.WithTimeout(ctx, quickTimeout)
	defer cancel()
	pods, err := f.kube.Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: selector})
	switch {
	case kubeclient.IgnoreNotFound(err) != nil:
		s.Notes = append(s.Notes, plain("Cluster DNS was not checked: "+f.api.Explain(err).Error()+"."))
	case err == nil && len(pods.Items) > 0 && !slices.ContainsFunc(pods.Items, kubeclient.IsPodReady):
		s.problem("cluster DNS has no ready pod: see 'kubectl -n kube-system describe pods -l %s'", selector)
	}
}
