//go:build integration

package policy

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/yaml"

	"imgbuild/addons/policy"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/api/attachment"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/testutil/testneed"
)

const timeout = 30 * time.Second

var must = testneed.Must

// collection stands in for one of the API.
type collection[L runtime.Object] struct {
	mutex   sync.Mutex
	list    func([]runtime.Object) L
	objects map[string]runtime.Object
	changes *watch.FakeWatcher
	down    bool
}

func newCollection[L runtime.Object](empty func() L) *collection[L] {
	return &collection[L]{objects: map[string]runtime.Object{}, list: func(objects []runtime.Object) L {
		list := empty()
		_ = meta.SetList(list, objects) // They have the list's type.
		return list
	}}
}

func (c *collection[L]) List(_ context.Context, options metav1.ListOptions) (list L, err error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.down {
		return list, errors.New("the API is down")
	}
	namespace, narrow := strings.CutPrefix(options.FieldSelector, "metadata.namespace=")
	if !narrow {
		c.changes = watch.NewFakeWithChanSize(100, false)
	}
	var objects []runtime.Object
	for key, object := range c.objects {
		if !narrow || strings.HasPrefix(key, namespace+"/") {
			objects = append(objects, object.DeepCopyObject())
		}
	}
	return c.list(objects), nil
}

func (c *collection[L]) Watch(_ context.Context, options metav1.ListOptions) (watch.Interface, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.down || options.SendInitialEvents != nil {
		return nil, errors.New("no watch")
	}
	return c.changes, nil
}

// change returns what tells the watch of it.
func (c *collection[L]) change(kind watch.EventType, object kubeclient.Object) (announce func()) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	key := object.GetNamespace() + "/" + object.GetName()
	c.objects[key] = object
	if kind == watch.Deleted {
		delete(c.objects, key)
	}
	changes := c.changes
	return func() {
		if changes != nil && !changes.IsStopped() {
			changes.Action(kind, object)
		}
	}
}

func (c *collection[L]) put(object kubeclient.Object) { c.change(watch.Modified, object)() }

// node has a bridge with pods on it, and runs the real enforcer.
type node struct {
	t          testing.TB
	lan        *testnet.Net
	dir        attachment.Dir
	pods       *collection[*corev1.PodList]
	namespaces *collection[*corev1.NamespaceList]
	policies   *collection[*networkingv1.NetworkPolicyList]
	ipv6       bool
	hosts      int
	generation int64
}

func newNode(t testing.TB, ipv6 bool) *node {
	testneed.Programs(t, "ip", "nft")
	// A socket's path is limited to about a hundred bytes.
	dir, err := os.MkdirTemp("", "policy")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	n := &node{t: t, lan: testnet.New(t), dir: attachment.Dir(dir), ipv6: ipv6,
		pods:       newCollection(func() *corev1.PodList { return &corev1.PodList{} }),
		namespaces: newCollection(func() *corev1.NamespaceList { return &corev1.NamespaceList{} }),
		policies:   newCollection(func() *networkingv1.NetworkPolicyList { return &networkingv1.NetworkPolicyList{} }),
	}
	n.run(n.lan.Namespace, "ip link add cni0 type bridge nf_call_iptables 1 nf_call_ip6tables 1 && ip link set cni0 up && ip address add dev cni0 "+n.onLink(1))
	return n
}

func (n *node) run(in *testnet.Namespace, line string) string {
	return need.Output(n.t, in.Command(n.t.Context(), "sh", "-c", line))
}

func (n *node) address(host int) netip.Addr {
	if n.ipv6 {
		return netip.MustParseAddr(fmt.Sprintf("fd00:10:244::%x", host))
	}
	return netip.AddrFrom4([4]byte{10, 244, byte(host >> 8), byte(host)})
}

func (n *node) onLink(host int) string {
	if n.ipv6 {
		return n.address(host).String() + "/64 nodad"
	}
	return n.address(host).String() + "/16"
}

func (n *node) start() (stop func()) {
	ctx, cancel := context.WithCancel(n.t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		options := policy.Options{Pods: n.pods, Namespaces: n.namespaces, Policies: n.policies, NodeName: "self", IPv4: !n.ipv6, Dir: n.dir,
			Log: slog.New(slog.NewTextHandler(n.t.Output(), nil))}
		if err := n.lan.Do(func() error { return policy.Run(ctx, options) }); err != nil {
			n.t.Error(err)
		}
	})
	stop = func() { cancel(); running.Wait() }
	n.t.Cleanup(stop)
	return stop
}

// ports are those on which every pod listens. The first is named "http".
var ports = []int{80, 81, 90}

type pod struct {
	object  *corev1.Pod
	network *testnet.Namespace
	address netip.Addr
}

func (n *node) podObject(namespace, name, nodeName string, labels map[string]string) *corev1.Pod {
	n.hosts++
	n.namespaces.put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace, Labels: map[string]string{corev1.LabelMetadataName: namespace}}})
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(namespace + name), Labels: labels},
		Spec:       corev1.PodSpec{NodeName: nodeName, Containers: []corev1.Container{{Ports: []corev1.ContainerPort{{Name: "http", ContainerPort: int32(ports[0])}}}}},
		Status:     corev1.PodStatus{PodIPs: []corev1.PodIP{{IP: n.address(n.hosts + 1).String()}}},
	}
}

// addPod does what the CNI plugins do, but does not wait for the rules. As with a real pod, the API does not have its address yet.
func (n *node) addPod(namespace, name string) pod {
	p := pod{object: n.podObject(namespace, name, "self", map[string]string{"app": name}), address: n.address(n.hosts + 1)}
	p.object.Status.PodIPs = nil
	p.network = n.lan.Attach(n.t, net.HardwareAddr{2, 0, 0, 0, byte(n.hosts >> 8), byte(n.hosts)})
	n.run(n.lan.Namespace, fmt.Sprintf("ip link add pod%d master cni0 up type veth peer name net netns %s", n.hosts, p.network.Path()))
	n.run(p.network, "ip link set lo up && ip link set net up && ip address add dev net "+n.onLink(n.hosts+1))
	listen(n.t, p.network)
	n.pods.put(p.object)
	must(n.t, n.dir.Add(p.attachment()))
	return p
}

func (p pod) attachment() attachment.Attachment {
	return attachment.Attachment{Sandbox: p.object.Name, Namespace: p.object.Namespace, Name: p.object.Name, UID: string(p.object.UID), Address: p.address}
}

// listen needs no Accept, as the kernel answers for a socket that listens.
func listen(t testing.TB, in *testnet.Namespace) {
	for _, port := range ports {
		must(t, in.Do(func() error {
			listener, err := net.Listen("tcp", fmt.Sprint(":", port))
			if err == nil {
				t.Cleanup(func() { _ = listener.Close() })
			}
			return err
		}))
	}
}

func reaches(from *testnet.Namespace, to netip.Addr, port int, wait time.Duration) bool {
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	conn, err := from.DialContext(ctx, "tcp", netip.AddrPortFrom(to, uint16(port)).String())
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

// newPolicy takes the YAML of a spec.
func (n *node) newPolicy(namespace, name, spec string) *networkingv1.NetworkPolicy {
	n.generation++
	p := &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Generation: n.generation}}
	must(n.t, yaml.UnmarshalStrict([]byte(spec), &p.Spec))
	return p
}
