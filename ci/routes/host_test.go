//go:build integration

package routes

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"imgbuild/addons/routes"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/testutil/testneed"
)

// timeout is below the program's periodic pass, so only an event explains a repair.
const timeout = 25 * time.Second

// host is a machine with an eth0, and a stand-in for the API's Nodes.
type host struct {
	t           *testing.T
	network     *testnet.Namespace
	problemPath string

	nodes   []corev1.Node
	changes *watch.FakeWatcher
	apiDown atomic.Bool
	refused atomic.Int32
}

func newHost(t *testing.T, addresses ...string) *host {
	testneed.Programs(t, "ip")
	h := &host{t: t, network: testnet.New(t).Attach(t, net.HardwareAddr{2, 0, 0, 0, 0, 2}), problemPath: filepath.Join(t.TempDir(), "problem")}
	h.ip("link set eth0 up")
	for _, address := range addresses {
		h.ip("address add dev eth0 " + address)
	}
	return h
}

func (h *host) ip(args string) string {
	h.t.Helper()
	return need.Output(h.t, h.network.Command(h.t.Context(), "ip", strings.Fields(args)...))
}

func newNode(name, address string, ranges ...string) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: "1"},
		Spec:       corev1.NodeSpec{PodCIDRs: ranges},
		Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address}}},
	}
}

func (h *host) List(context.Context, metav1.ListOptions) (*corev1.NodeList, error) {
	if h.apiDown.Load() {
		h.refused.Add(1)
		return nil, errors.New("the API is down")
	}
	return &corev1.NodeList{Items: slices.Clone(h.nodes)}, nil
}

func (h *host) Watch(_ context.Context, options metav1.ListOptions) (watch.Interface, error) {
	if h.apiDown.Load() || options.SendInitialEvents != nil {
		return nil, errors.New("no watch")
	}
	return h.changes, nil
}

// start runs the program as the node "self", until stop or the end of the test.
func (h *host) start(podSubnet string, nodes ...*corev1.Node) (stop func()) {
	h.nodes, h.changes = nil, watch.NewFakeWithChanSize(16, false)
	for _, node := range nodes {
		h.nodes = append(h.nodes, *node)
	}
	ctx, cancel := context.WithCancel(h.t.Context())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		options := routes.Options{Nodes: h, NodeName: "self", PodSubnet: netip.MustParsePrefix(podSubnet), ProblemPath: h.problemPath,
			Log: slog.New(slog.NewTextHandler(h.t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))}
		if err := h.network.Do(func() error { return routes.Run(ctx, options) }); err != nil {
			h.t.Error(err)
		}
	}()
	stop = func() { cancel(); <-ended }
	h.t.Cleanup(stop)
	return stop
}

// wantRoutes waits until these, as "RANGE via ADDRESS", are all that the program owns.
func (h *host) wantRoutes(want ...string) {
	h.t.Helper()
	slices.Sort(want)
	need.Eventually(h.t, timeout, "the routes", func() error {
		var got []string
		for line := range strings.Lines(h.ip("-4 route show proto 73") + h.ip("-6 route show proto 73")) {
			got = append(got, strings.Join(strings.Fields(line)[:3], " "))
		}
		slices.Sort(got)
		if !slices.Equal(got, want) {
			return fmt.Errorf("got %.900s, want %.900s", fmt.Sprint(got), fmt.Sprint(want))
		}
		return nil
	})
}

// wantProblem waits for a sentence with the phrase, or for none.
func (h *host) wantProblem(phrase string) {
	h.t.Helper()
	need.Eventually(h.t, timeout, fmt.Sprintf("the problem %q", phrase), func() error {
		if text, err := os.ReadFile(h.problemPath); !strings.Contains(string(text), phrase) || phrase == "" && err == nil {
			return fmt.Errorf("it is %q", text)
		}
		return nil
	})
}
