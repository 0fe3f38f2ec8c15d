package loadbalancer

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/pkg/nodeconfig"
)

func newNode(number int) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("n", number), Labels: map[string]string{clusterstate.AddOnsLabel: "true"}, Annotations: map[string]string{}},
		Status: corev1.NodeStatus{
			Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: fmt.Sprint("192.0.2.", number)}},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
}

func newState(nodes int, listed ...string) *state {
	s := &state{spec: clusterspec.Spec{Cluster: nodeconfig.Cluster{Endpoint: "192.0.2.100:6443"}}}
	for i := range nodes {
		s.nodes = append(s.nodes, newNode(i+1))
	}
	for _, text := range listed {
		address := netip.MustParseAddr(text)
		s.spec.ServiceAddresses = append(s.spec.ServiceAddresses, clusterspec.AddressRange{First: address, Last: address})
	}
	return s
}

func (s *state) add(name string, port int32) *corev1.Service {
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, CreationTimestamp: metav1.Unix(int64(len(s.services)), 0)},
		Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: port, Protocol: corev1.ProtocolTCP}}},
	}
	s.services = append(s.services, service)
	return service
}

// expect takes two passes, as the second must change nothing. It wants each Service's addresses, or a part of its problem.
func (s *state) expect(t *testing.T, want ...string) decision {
	t.Helper()
	var d decision
	for range 2 {
		d = decide(*s)
		for i, service := range s.services {
			d.outcomes[service].writeTo(service)
			if got, why := ingressText(service), d.outcomes[service].problem; got != want[i] && (want[i] == "" || !strings.Contains(why, want[i])) {
				t.Fatalf("%s has %q and the problem %q, want %q", service.Name, got, why, want[i])
			}
		}
	}
	return d
}

func TestWithoutAListServicesAnswerOnTheNodes(t *testing.T) {
	s := newState(3)
	s.nodes[2].Status.Conditions = nil
	s.add("web", 443)
	s.add("second", 443)
	for _, port := range []int32{22, 6443, 10250, 10443, 31000} {
		s.add(fmt.Sprint("port", port), port)
	}
	s.add("local", 80).Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
	s.backends = map[string][]string{"shop/local": {"n2", "n3"}}
	s.expect(t, "192.0.2.1, 192.0.2.2", "shop/web has port 443", "need port 22", "need port 6443", "need port 10250", "need port 10443", "need port 31000", "192.0.2.2")
}

func TestOneBoxAlsoAnswersOnItsEndpoint(t *testing.T) {
	s := newState(1)
	s.add("web", 443)
	s.expect(t, "192.0.2.100, 192.0.2.1")
	s.spec.AddOns.NoLoadBalancer = true
	s.expect(t, "")
	if len(s.services[0].Status.Conditions) > 0 {
		t.Error("its condition is left")
	}
}

func TestItStepsAsideForAnotherLoadBalancer(t *testing.T) {
	s := newState(2)
	s.add("web", 443)
	s.add("classed", 80).Spec.LoadBalancerClass = new("example.com/other")
	s.expect(t, "192.0.2.1, 192.0.2.2", "")
	s.add("theirs", 8080).Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "192.0.2.50"}}
	s.expect(t, "", "", "192.0.2.50")
	s.spec = newState(0, "192.0.2.50", "192.0.2.51").spec
	s.expect(t, "192.0.2.51", "", "192.0.2.50")
}

func TestListedAddressesAreKeptNamedAndShared(t *testing.T) {
	s := newState(2, "192.0.2.50", "192.0.2.51")
	s.add("first", 443)
	s.add("naming", 443).Spec.LoadBalancerIP = "192.0.2.50"
	s.add("sharing", 80).Spec.LoadBalancerIP = "192.0.2.50"
	s.add("clashing", 80).Spec.LoadBalancerIP = "192.0.2.50"
	s.add("taking", 25).Spec.LoadBalancerIP = "192.0.2.51"
	s.add("outside", 80).Spec.LoadBalancerIP = "192.0.2.1"
	s.add("last", 22)
	s.services = s.services[:4]
	s.expect(t, "192.0.2.51", "192.0.2.50", "192.0.2.50", "different ports")
	s.services = s.services[:7]
	s.expect(t, "192.0.2.51", "192.0.2.50", "192.0.2.50", "different ports", "shop/first has", "not among", "are in use")
}

func TestStandbyKeepsOneHolder(t *testing.T) {
	const text = "192.0.2.50"
	s := newState(5, text)
	s.add("web", 443)
	ranks := func() []string {
		names := make([]string, standbyNodes)
		for name, standby := range s.expect(t, text).standby {
			names[standby[netip.MustParseAddr(text)]] = name
		}
		return names
	}
	s.nodes[3].Annotations[clusterstate.HeldAnnotation] = text
	if got := ranks(); got[0] != "n4" || slices.Contains(got, "") {
		t.Errorf("with n4 as the holder, the ranks are %q", got)
	}
	s.nodes[4].Annotations[clusterstate.HeldAnnotation] = text
	if got := ranks(); slices.Contains(got, "n4") == slices.Contains(got, "n5") {
		t.Errorf("with two holders, the ranks are %q", got)
	}
	s.nodes[3].Spec.Unschedulable, s.nodes[4].Status.Conditions, s.nodes[0].Labels = true, nil, nil
	if got := ranks(); !slices.Equal(slices.Sorted(slices.Values(got)), []string{"", "n2", "n3"}) {
		t.Errorf("with a cordoned, a dead and an earlier node, the ranks are %q", got)
	}
}
