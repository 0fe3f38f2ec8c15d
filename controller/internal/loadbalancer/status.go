package loadbalancer

import (
	"cmp"
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/api/clusterstate"
)

// outcome is what a Service gets. The zero value leaves it to somebody else.
type outcome struct {
	addresses []netip.Addr
	// problem says why it has none.
	problem string
}

func (o outcome) writeTo(service *corev1.Service) {
	status := &service.Status
	if !isOthers(service) {
		status.LoadBalancer.Ingress = nil
	}
	for _, address := range o.addresses {
		status.LoadBalancer.Ingress = append(status.LoadBalancer.Ingress, corev1.LoadBalancerIngress{IP: address.String(), IPMode: new(corev1.LoadBalancerIPModeVIP)})
	}
	condition := metav1.Condition{Type: clusterstate.LoadBalancerCondition, Status: metav1.ConditionTrue, Reason: "Assigned", Message: ingressText(service)}
	switch {
	case len(o.addresses) > 0:
	case o.problem != "":
		condition.Status, condition.Reason, condition.Message = metav1.ConditionFalse, "NoAddress", o.problem
	default:
		meta.RemoveStatusCondition(&status.Conditions, condition.Type)
		return
	}
	meta.SetStatusCondition(&status.Conditions, condition)
}

func ingressText(service *corev1.Service) string {
	var texts []string
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		texts = append(texts, cmp.Or(ingress.IP, ingress.Hostname))
	}
	return strings.Join(texts, ", ")
}

// isOthers reports whether a Service has an address that is not from here.
func isOthers(service *corev1.Service) bool {
	text, own := ingressText(service), meta.FindStatusCondition(service.Status.Conditions, clusterstate.LoadBalancerCondition)
	return text != "" && (own == nil || own.Message != text)
}

func addressesOf(service *corev1.Service) (addresses []netip.Addr) {
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		if address, err := netip.ParseAddr(ingress.IP); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

func nameOf(service *corev1.Service) string { return service.Namespace + "/" + service.Name }

func isLocal(service *corev1.Service) bool {
	return service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
}

// byAge puts the Services that have an address first, so that none loses it to another.
func byAge(a, b *corev1.Service) int {
	lacks := func(service *corev1.Service) int { return 1 - min(1, len(service.Status.LoadBalancer.Ingress)) }
	return cmp.Or(cmp.Compare(lacks(a), lacks(b)), a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(nameOf(a), nameOf(b)))
}
