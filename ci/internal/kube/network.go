//go:build integration

package kube

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/testutil/testneed"
)

// Machine is a Ready node, with root's shell on it.
type Machine struct {
	Name  string
	Shell Shell
}

// CheckNetwork checks all that a workload needs of the network, between two nodes on a LAN
// with an MTU of 1500. It returns the probe on the first.
func (c *Client) CheckNetwork(t *testing.T, controlPlane Shell, first, second Machine) Probe {
	t.Helper()
	probes := c.StartProbes(t, controlPlane, first.Name, second.Name)
	client, server := probes[0], probes[1]
	const services = "/api/v1/namespaces/default/services"
	service := corev1.Service{
		// Not the pod's own name, which its /etc/hosts would answer.
		ObjectMeta: metav1.ObjectMeta{Name: "to-" + server.Name},
		Spec: corev1.ServiceSpec{
			Type:     corev1.ServiceTypeNodePort,
			Selector: map[string]string{"probe": server.Name},
			Ports:    []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromInt32(probePort)}},
		},
	}
	testneed.Must(t, c.Create(services, service))
	t.Cleanup(func() { _ = c.Delete(services + "/" + service.Name) })
	testneed.Must(t, c.Get(services+"/"+service.Name, &service))
	clusterIP := service.Spec.ClusterIP

	for _, step := range []struct {
		name  string
		check func(*testing.T)
	}{
		{"kubectl exec", func(t *testing.T) { c.Expect(t, client.Shell, "cat /proc/sys/kernel/hostname", client.Name) }},
		{"pod to pod", func(t *testing.T) { c.CheckPath(t, client, server, 1500) }},
		{"kubectl logs shows the client's own address", func(t *testing.T) {
			c.Expect(t, controlPlane, Kubectl+"logs "+server.Name, "Connection from "+client.IP+":")
		}},
		{"a Service from pods and hosts", func(t *testing.T) {
			for _, from := range []Shell{client.Shell, server.Shell, first.Shell, second.Shell} {
				c.ExpectTransfer(t, from, clusterIP, 80, 100e3)
			}
		}},
		{"a node port", func(t *testing.T) {
			c.ExpectTransfer(t, second.Shell, kubeclient.InternalIP(c.WaitNode(t, first.Name)), int(service.Spec.Ports[0].NodePort), 100e3)
		}},
		{"DNS", func(t *testing.T) {
			for _, probe := range probes {
				c.Expect(t, probe.Shell, "getent ahostsv4 "+service.Name, clusterIP+" ")
			}
		}},
		// The LAN's host has no route to pods, so its answer arrives only by masquerading.
		{"pod to LAN", func(t *testing.T) {
			url := c.lan.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "from the LAN") }))
			port := url[strings.LastIndex(url, ":")+1:]
			line := fmt.Sprintf(`exec 3<>/dev/tcp/%s/%s && printf 'GET / HTTP/1.0\r\n\r\n' >&3 && cat <&3`, testnet.Host, port)
			c.Expect(t, client.Shell, "timeout 30 bash -c "+shellQuote(line), "from the LAN")
		}},
	} {
		// Each step builds on the last, and would only wait out its timeout.
		if !t.Run(step.name, step.check) {
			t.FailNow()
		}
	}
	return client
}

// CheckPath sends packets of exactly the MTU, unfragmented, and then 16 MB by TCP.
func (c *Client) CheckPath(t testing.TB, from, to Probe, mtu int) {
	t.Helper()
	const headers = 28 // IPv4 and ICMP
	c.Expect(t, from.Shell, fmt.Sprintf("ip link show eth0 && ping -c 1 -W 5 -M do -s %d %s", mtu-headers, to.IP), fmt.Sprintf(" mtu %d ", mtu))
	c.ExpectTransfer(t, from.Shell, to.IP, probePort, 16e6)
}
