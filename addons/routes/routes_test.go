package routes

import (
	"context"
	"fmt"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"imgbuild/internal/kube/mirror"
	"imgbuild/internal/sys/hostnet"
)

const uplink, secondLink = 2, 3

var podSubnet = netip.MustParsePrefix("10.244.0.0/16")

func newNode(name string, created int64, address, pods string) node {
	return node{name, created, netip.MustParseAddr(address), netip.MustParsePrefix(pods)}
}

func newRoute(to, via string, link int) hostnet.Route {
	gateway, _ := netip.ParseAddr(via)
	return hostnet.Route{To: netip.MustParsePrefix(to), Via: gateway, Link: link}
}

func TestPlan(t *testing.T) {
	self := newNode("self", 1, "192.168.1.1", "10.244.1.0/24")
	lan, gateway := newRoute("192.168.1.0/24", "", uplink), newRoute("0.0.0.0/0", "192.168.1.254", uplink)
	near, far := newNode("near", 2, "192.168.1.2", "10.244.2.0/24"), newNode("far", 3, "192.168.2.3", "10.244.3.0/24")
	toNear := newRoute("10.244.2.0/24", "192.168.1.2", uplink)
	type routes = []hostnet.Route
	for name, test := range map[string]struct {
		peers         []node
		foreign, want routes
		problem       string
	}{
		"behind a router":  {[]node{near, far}, routes{gateway, lan}, routes{toNear}, "node far (192.168.2.3) is not"},
		"without a router": {[]node{far, newNode("x", 9, "192.168.2.4", "10.244.4.0/24")}, routes{lan}, nil, "node far (192.168.2.3) and 1 more are not"},
		"on a second link": {[]node{far}, routes{gateway, lan, newRoute("192.168.2.0/24", "", secondLink)},
			routes{newRoute("10.244.3.0/24", "192.168.2.3", secondLink)}, ""},
		"on two links":     {[]node{near}, routes{newRoute("192.168.1.0/24", "", 1), lan}, routes{toNear}, ""},
		"own network down": {[]node{near}, routes{newRoute("fe80::/64", "", uplink)}, nil, ""},
		"a range twice":    {[]node{newNode("late", 9, "192.168.1.9", "10.244.2.0/24"), near}, routes{lan}, routes{toNear}, ""},
		"part of a range":  {[]node{newNode("late", 9, "192.168.1.9", "10.244.2.128/25"), near}, routes{lan}, routes{toNear}, ""},
		"ranges that are not the node's to have": {[]node{
			newNode("all", 2, "192.168.1.2", "0.0.0.0/0"), newNode("lan", 2, "192.168.1.3", "192.168.1.0/25"),
			newNode("wider", 2, "192.168.1.4", "10.244.0.0/15"), newNode("ours", 2, "192.168.1.5", "10.244.1.0/25"),
			newNode("former self", 0, "192.168.1.1", "10.244.8.0/24"), {name: "new"}}, routes{lan}, nil, ""},
	} {
		p := makePlan(podSubnet, self, append(test.peers, self), test.foreign, uplink)
		if !slices.Equal(p.routes, test.want) || !strings.HasPrefix(p.problem(), test.problem) || (p.problem() == "") != (test.problem == "") {
			t.Errorf("%s: got %v and %q, want %v and %q", name, p.routes, p.problem(), test.want, test.problem)
		}
	}
}

// bigNodes streams that many Nodes of 20 kB, as an API server does at the start of a watch.
type bigNodes int

func (bigNodes) List(context.Context, metav1.ListOptions) (*corev1.NodeList, error) {
	return nil, fmt.Errorf("a list would hold every whole Node at once")
}

func (count bigNodes) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	stream := watch.NewFake()
	go func() {
		for i := range count {
			stream.Add(&corev1.Node{
				ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("n", i), Annotations: map[string]string{"big": strings.Repeat("x", 10e3)}},
				Spec:       corev1.NodeSpec{PodCIDRs: []string{"fd00::/64", "10.244.1.0/24"}},
				Status: corev1.NodeStatus{
					Images: []corev1.ContainerImage{{Names: []string{strings.Repeat("y", 10e3)}}},
					Addresses: []corev1.NodeAddress{{Type: corev1.NodeExternalIP, Address: "192.0.2.1"},
						{Type: corev1.NodeInternalIP, Address: "fd77::1"}, {Type: corev1.NodeInternalIP, Address: "192.168.1.1"}}},
			})
		}
		stream.Action(watch.Bookmark, &corev1.Node{ObjectMeta: metav1.ObjectMeta{
			ResourceVersion: "1", Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"}}})
	}()
	return stream, nil
}

func TestAThousandNodesTakeLittleMemory(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := heap()
	nodes := mirror.New(bigNodes(1000), &corev1.Node{}, "", func(whole *corev1.Node) node { return reduce(whole, podSubnet) }, func() {})
	go nodes.RunWithContext(t.Context())
	cache.WaitForCacheSync(t.Context().Done(), nodes.HasSynced)
	grown := heap() - before
	t.Logf("1,000 Nodes of 20 kB take %d kB", grown/1e3)
	self, _ := nodes.Get("", "n7")
	all := nodes.List()
	if grown > 2e6 || len(all) != 1000 || self.address.String() != "192.168.1.1" || self.pods.String() != "10.244.1.0/24" {
		t.Errorf("%d nodes take %d bytes, and one is %v", len(all), grown, self)
	}
}
