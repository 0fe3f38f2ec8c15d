//go:build integration

package routes

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/ci/internal/need"
)

func TestRoutesFollowTheNodesAndHeal(t *testing.T) {
	for name, f := range map[string]struct{ flag, lan, prefix, subnet, pods, outside, distant string }{
		"IPv4": {"-4", "192.168.77.%d", "/24", "10.244.0.0/16", "10.244.%d.0/24", "10.9.0.0/24", "192.0.2.7"},
		"IPv6": {"-6", "fd77::%d", "/64 nodad", "fd00:10:244::/56", "fd00:10:244:%d::/64", "fd09::/64", "2001:db8::7"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			address := func(n int) string { return fmt.Sprintf(f.lan, n) }
			pods := func(n int) string { return fmt.Sprintf(f.pods, n) }
			route := func(to, via int) string { return pods(to) + " via " + address(via) }
			h := newHost(t, address(11)+f.prefix)
			h.ip("route add " + route(9, 19) + " proto 73 metric 4096")
			h.ip("route add " + route(5, 50) + " proto static metric 4096")
			h.ip("route add " + route(6, 50) + " proto static")
			h.ip("route add default via " + address(1))
			foreign := h.ip(f.flag + " route show proto static")

			h.start(f.subnet, newNode("self", address(11), pods(1)), newNode("a", address(12), pods(2)), newNode("b", address(13), pods(3)),
				newNode("outside", address(14), f.outside), newNode("routed-by-hand", f.distant, pods(5)), newNode("new", address(16)))
			h.wantRoutes(route(2, 12), route(3, 13))
			h.wantProblem("")

			h.changes.Modify(newNode("a", address(22), pods(2)))
			h.changes.Delete(newNode("b", address(13), pods(3)))
			h.changes.Modify(newNode("new", address(16), pods(4)))
			h.changes.Add(newNode("far", f.distant, pods(7)))
			h.wantProblem("node far (" + f.distant + `) is not on this node's L2 network, so pods there are out of reach: set network.plugin = "none"`)
			h.wantRoutes(route(2, 22), route(4, 16))
			h.changes.Delete(newNode("far", f.distant, pods(7)))
			h.wantProblem("")
			if now := h.ip(f.flag + " route show proto static"); strings.Count(now, "\n") != 2 || withoutLinkState(now) != withoutLinkState(foreign) {
				t.Errorf("others' routes were\n%sand are\n%s", foreign, now)
			}

			h.changes.Delete(newNode("routed-by-hand", f.distant, pods(5)))
			h.ip("route del " + pods(2))
			h.wantRoutes(route(2, 22), route(4, 16))
			h.ip("link set eth0 down")
			h.wantRoutes()
			h.ip("link set eth0 up")
			h.ip("address replace dev eth0 " + address(11) + f.prefix)
			h.wantRoutes(route(2, 22), route(4, 16))
		})
	}
}

// withoutLinkState drops a flag that the kernel clears a moment after a link comes up.
func withoutLinkState(routes string) string { return strings.ReplaceAll(routes, "linkdown ", "") }

func TestSingleAddressBesideALease(t *testing.T) {
	t.Parallel()
	h := newHost(t, "192.168.77.11/32", "192.168.77.100/24")
	h.start("10.244.0.0/16", newNode("self", "192.168.77.11", "10.244.1.0/24"), newNode("a", "192.168.77.12", "10.244.2.0/24"))
	h.wantRoutes("10.244.2.0/24 via 192.168.77.12")
	h.ip("address del dev eth0 192.168.77.100/24")
	h.wantRoutes()
	h.wantProblem("")
	h.ip("address add dev eth0 192.168.77.101/24")
	h.wantRoutes("10.244.2.0/24 via 192.168.77.12")
}

func TestRoutesOutlastTheAPIAndTheProgram(t *testing.T) {
	t.Parallel()
	const route = "10.244.2.0/24 via 192.168.77.12"
	h := newHost(t, "192.168.77.11/24")
	stop := h.start("10.244.0.0/16", newNode("self", "192.168.77.11", "10.244.1.0/24"), newNode("a", "192.168.77.12", "10.244.2.0/24"))
	h.wantRoutes(route)
	awaitRefusals := func(count int32) {
		count += h.refused.Load()
		need.Eventually(t, timeout, "the program to ask the API", func() error {
			if h.refused.Load() < count {
				return errors.New("it has not")
			}
			return nil
		})
	}
	h.apiDown.Store(true)
	h.changes.Stop()
	awaitRefusals(1)
	h.ip("route flush proto 73")
	h.wantRoutes(route)

	stop()
	h.start("10.244.0.0/16")
	awaitRefusals(2)
	h.wantRoutes(route)
}

func TestAThousandNodes(t *testing.T) {
	t.Parallel()
	h := newHost(t, "172.16.255.1/16")
	nodes := []*corev1.Node{newNode("self", "172.16.255.1", "10.0.255.0/24")}
	var want []string
	for i := range 1000 {
		address, pods := fmt.Sprintf("172.16.%d.%d", i/250, i%250+1), fmt.Sprintf("10.%d.%d.0/24", i/250, i%250)
		nodes, want = append(nodes, newNode(fmt.Sprint("n", i), address, pods)), append(want, pods+" via "+address)
	}
	h.start("10.0.0.0/12", nodes...)
	h.wantRoutes(want...)
	h.ip("route flush proto 73")
	h.wantRoutes(want...)
}
