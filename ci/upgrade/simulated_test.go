//go:build integration

package upgrade

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/release"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/pkg/nodeconfig"
)

// simulation is Nodes that answer orders as an agent does, and have no machine.
type simulation struct {
	t     *testing.T
	kube  *kubeclient.Client
	index release.Index

	mutex sync.Mutex
	// broken nodes roll back, and held ones never come back from their reboot.
	broken, held []string
	// rebooted lists the nodes in the order in which they were told to, and mostClosed is the most that
	// the controller had cordoned at one time.
	rebooted   []string
	mostClosed int
}

func newSimulation(t *testing.T, lan *testnet.Net, kubeconfig string, index release.Index) *simulation {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	must(t, err)
	config.Dial, config.Proxy, config.QPS, config.Timeout = lan.DialContext, http.ProxyURL(nil), -1, 10*time.Second
	config.ContentType, config.NextProtos = runtime.ContentTypeProtobuf, []string{"http/1.1"}
	client, err := rest.HTTPClientFor(config)
	must(t, err)
	s := &simulation{t: t, index: index}
	s.kube, err = kubeclient.New(config, client)
	must(t, err)
	return s
}

func (s *simulation) with(change func()) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	change()
}

func readiness(ready bool) corev1.NodeStatus {
	status := corev1.ConditionUnknown
	if ready {
		status = corev1.ConditionTrue
	}
	return corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{KubeletVersion: "v1.35.3"},
		Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: status, LastHeartbeatTime: metav1.Now()}}}
}

// add registers nodes that were flashed from a release.
func (s *simulation) add(from release.Signed, names ...string) {
	running := from.OS()
	running.Sequence = 0
	report := clusterstate.Encode(clusterstate.NodeRelease{Version: 1, Running: running, Keys: []string{release.KeyID(from.Key)}})
	var group errgroup.Group
	group.SetLimit(8)
	for _, name := range names {
		node := &corev1.Node{Status: readiness(true),
			ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{clusterstate.ReleaseAnnotation: report}}}
		if from.Role == nodeconfig.ControlPlane {
			node.Labels = map[string]string{"node-role.kubernetes.io/control-plane": ""}
		}
		group.Go(func() error {
			_, err := s.kube.Nodes().Create(s.t.Context(), node, metav1.CreateOptions{})
			return err
		})
	}
	must(s.t, group.Wait())
}

func (s *simulation) setPower(name string, on bool) {
	node, err := s.kube.Nodes().Get(s.t.Context(), name, metav1.GetOptions{})
	must(s.t, err)
	node.Status, node.ResourceVersion = readiness(on), ""
	_, err = s.kube.Nodes().UpdateStatus(s.t.Context(), node, metav1.UpdateOptions{})
	must(s.t, err)
}

// run answers orders until the test ends. It outlasts an API server that is off.
func (s *simulation) run() {
	ended := make(chan struct{})
	s.t.Cleanup(func() { <-ended })
	go func() {
		defer close(ended)
		for ctx := s.t.Context(); ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
			if nodes, err := s.kube.Nodes().List(ctx, metav1.ListOptions{}); err == nil {
				s.answerAll(ctx, nodes.Items)
			}
		}
	}()
}

func (s *simulation) answerAll(ctx context.Context, nodes []corev1.Node) {
	var group errgroup.Group
	group.SetLimit(8)
	var closed int
	defer s.with(func() { s.mostClosed = max(s.mostClosed, closed) })
	for _, node := range nodes {
		if node.Annotations[clusterstate.CordonAnnotation] != "" {
			closed++
		}
		order, err := clusterstate.Decode[clusterstate.Order](node.Annotations[clusterstate.OrderAnnotation])
		if err != nil {
			continue
		}
		before := node.Annotations[clusterstate.ReleaseAnnotation]
		report, _ := clusterstate.Decode[clusterstate.NodeRelease](before)
		s.with(func() { s.answer(node, order, &report) })
		if after := clusterstate.Encode(report); after != before {
			group.Go(func() error {
				patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, clusterstate.ReleaseAnnotation, after)
				_, err := s.kube.Nodes().Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{})
				return err
			})
		}
	}
	_ = group.Wait() // The next round tries again.
}

func (s *simulation) answer(node corev1.Node, order clusterstate.Order, report *clusterstate.NodeRelease) {
	if report.Running.Commit == order.Commit || report.Order == order.ID && report.Phase == clusterstate.PhaseFailed {
		return
	}
	report.Order, report.Phase, report.Problem = order.ID, clusterstate.PhaseDownloaded, ""
	if !order.Install || slices.Contains(s.held, node.Name) {
		return
	}
	if !node.Spec.Unschedulable {
		s.t.Errorf("%s is told to reboot while it takes pods", node.Name)
	}
	if !slices.Contains(s.rebooted, node.Name) {
		s.rebooted = append(s.rebooted, node.Name)
	}
	if slices.Contains(s.broken, node.Name) {
		report.Rejected = []clusterstate.Rejection{{Commit: order.Commit, Sequence: order.Sequence, Reason: "its kubelet kept exiting"}}
		report.Phase, report.Problem = clusterstate.PhaseFailed, report.Rejected[0].String()
		return
	}
	target, _ := s.index.WithCommit(order.Commit)
	report.Previous, report.Running, report.Phase, report.Rejected = report.Running.Numbered(s.index), target.OS(), "", nil
	if order.Rollback {
		report.Previous = release.OS{}
	}
}
